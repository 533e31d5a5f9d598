"""Runs a program with tracing, on a copy of a session's state."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from ...runtime.engine import Engine
from ...runtime.program import new_trace
from ...support.arguments import require_count
from ..compile.spec import ProgramSpec
from .peak import measure_bandwidth, measure_peak
from .profile import Profile, Recording, analyse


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
        program = engine.specialise(replace(spec, trace=True), arrays)
        program.set_scalars(scalars or {})
        trace, recordings = new_trace(tiles), []
        for _ in range(1 + runs):
            trace[:, 0] = 0
            engine.execute(program, arrays, trace=trace)
            recordings.append(Recording(trace))
    peaks = measure_peak(tiles), measure_bandwidth(tiles)
    # The first run found the caches cold and the working memory untouched.
    return analyse(spec.model.label, program.executable.kernels, recordings[1:], tiles, *peaks)
