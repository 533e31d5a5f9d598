"""Runs a program with tracing, on a copy of a session's state."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from ...runtime.engine import Engine
from ...runtime.program import Program, new_trace
from ...support.arguments import require_count
from ..compile.spec import ProgramSpec
from .peak import measure_bandwidth, measure_peak
from .profile import Profile, Recording, analyse

Recorded = tuple[Program, Mapping[str, int], Recording]


def profile(
    original: Engine[ProgramSpec],
    spec: ProgramSpec,
    arrays: Mapping[str, np.ndarray],
    runs: int,
    scalars: Mapping[str, float] | None = None,
) -> Profile:
    runs, tiles = require_count("runs", runs), spec.tiles
    with original.exclusive(), closing(Engine(original.compile, tiles)) as engine:
        with original.store.lock:
            engine.store, engine.functions = original.store.copy(), original.functions
        trace = new_trace(tiles)

        def record(program: Program, sizes: Mapping[str, int]) -> Recorded:
            program.set_scalars(scalars or {})
            trace[:, 0] = 0
            engine.execute(program, arrays, trace=trace, sizes=sizes)
            return program, program.latest_sizes, Recording(trace)

        traced = replace(spec, trace=True)
        calls = [engine.run_exclusively(lambda: traced, arrays, record) for _ in range(1 + runs)]
    program, sizes, _ = calls[-1]
    # The first run found the caches cold and the working memory untouched.
    recordings = [recording for own, _, recording in calls[1:] if own is program]
    kernels = [kernel.at(sizes) for kernel in program.executable.kernels]
    peaks = measure_peak(tiles), measure_bandwidth(tiles)
    return analyse(spec.model.label, kernels, recordings, tiles, *peaks, _modules(spec))


def _modules(spec: ProgramSpec) -> dict[str, str]:
    from ...frontend.parameters import modules_of_nodes

    return modules_of_nodes(spec.model.network)
