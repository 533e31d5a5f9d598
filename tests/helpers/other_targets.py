"""Runs a model's code for another processor: x86 in this process, and Arm under QEMU."""

import tempfile

import pytest
from compiling import run_spec
from from_c import Linked

import benday
from benday.api.compile.opened_model import ParsedModel
from benday.api.compile.spec import Fetch, ProgramSpec, listed
from benday.codegen.targets import find_target, host_target
from benday.frontend.network import Network
from benday.support.dtypes import infos_of

TILES = 2


def run_on(target_name, model, feed):
    """The model's outputs, compiled for the feed's shapes. Skips a test that cannot run here."""
    target, names = find_target(target_name), tuple(output.name for output in model.graph.output)
    inputs = listed(infos_of(feed))
    spec = ProgramSpec(
        ParsedModel(Network(model)), inputs, Fetch(names), target=target, tiles=TILES
    )
    if target.is_x86:
        if not _runs_here(target):
            pytest.skip(f"this processor cannot run code for {target_name}")
        results = run_spec(spec, feed)[0]
    else:
        return _emulated(target_name, model, feed)
    return [results[name] for name in names]


def _runs_here(target):
    """Goes by the vector width and the listed features. LLVM does not tell what a name implies."""
    host = host_target()
    features = lambda x: {name for name in x.features.split(",") if name.startswith("+")}
    is_wide_enough = host.is_x86 and host.vector_bytes >= target.vector_bytes
    return is_wide_enough and features(target) <= features(host)


def _emulated(target, model, feed):
    session = benday.InferenceSession(model, options=benday.Options(threads=TILES))
    shapes = {name: x.shape for name, x in feed.items()}
    inputs = [feed[x.name] for x in model.graph.input if x.name in feed]
    with tempfile.TemporaryDirectory() as folder:
        linked = Linked(session, folder, target, shapes=shapes)
        with linked.started(TILES) as exported:
            return exported.run([], inputs, linked.output_types)
