"""Runs a session's call with tracing, on a copy of its state."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from ..runtime.engine import Engine
from ..runtime.program import new_trace
from .arguments import require_count
from .peak import measure_bandwidth, measure_peak
from .profile import Profile, Recording, analyse
from .session import Session, infos_of
from .training import TrainingSession


def profile(session: Session, feed: Mapping[str, Any], runs: int) -> Profile:
    runs = require_count("runs", runs)
    arrays, tiles = session._feeds.convert(feed), session._engine.tiles
    job, inputs = session._evaluation(session._outputs), infos_of(arrays)
    with session._engine.exclusive(), closing(Engine(tiles)) as engine:
        with (store := session._engine.store).lock:
            engine.store, engine.functions = store.copy(), session._engine.functions
        if isinstance(session, TrainingSession):
            cut = session._cut(arrays)
            job, inputs = session._job(cut, (), session._groups), cut.micro_batch(inputs)
        program = engine.specialise(None, session._compiler(job, inputs, trace=True), arrays)
        if isinstance(session, TrainingSession):
            session._write_scalars(program)
        trace, recordings = new_trace(tiles), []
        for _ in range(1 + runs):
            trace[:, 0] = 0
            engine.execute(program, arrays, trace=trace)
            recordings.append(Recording(trace))
    peaks = measure_peak(tiles), measure_bandwidth(tiles)
    # The first run found the caches cold and the working memory untouched.
    return analyse(
        session._network.label, program.executable.kernels, recordings[1:], tiles, *peaks
    )
