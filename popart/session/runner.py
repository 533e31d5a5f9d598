"""A session's compiled programs, and one run of them."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np

from benday import InputError
from benday.api.extend import steps
from benday.api.extend.models import node_reads
from benday.api.extend.programs import Engine, Executable, Program, Rollback
from benday.api.extend.tensors import UINT64

from ..enums import SyntheticDataMode
from ..errors import popart_exception, poplar_application_runtime_error, translated
from ..lowering.translation import ROUNDING_SEED, Translation
from ..update.ranks import join_ranks
from .stepio import Arrays, IStepIO, Stream, Streams
from .synthetic import synthetic_input

WORD = 2**32


class Runner:
    def __init__(self, translation: Translation, engine: Engine) -> None:
        self._translation = translation
        self._config = config = translation.config
        self.engine = engine
        self.ranks = join_ranks(config)
        self.ranks.attach(self.engine)
        self.programs: dict[str, Program] = {}
        self._pauses = False
        infos, late = translation.table.infos, translation.table.from_update
        wait = lambda name: config.accumulation if name in late else 1
        self.anchors = {
            name: Stream(infos[name], (*config.leading_axes(name),), config.replicas, wait(name))
            for name in config.flow.anchors()
        }
        self.is_synthetic = config.options.syntheticDataMode is not SyntheticDataMode.Off
        self.is_seeded = config.options.enableStochasticRounding or translation.analysis.is_random()
        self.seed = time.time_ns() % 2**64
        self.nanoseconds: int | None = None
        """How long the last run took."""
        self._streams: dict[str, Streams] = {}
        self._rollbacks: dict[str, Rollback] = {}
        self._synthetic: Arrays = {}

    def load(self, executables: Mapping[str, Executable]) -> None:
        for handle, executable in executables.items():
            self.programs[handle] = self.engine.load(executable)
            self._rollbacks[handle] = Rollback(self.engine.store, executable)
            self._streams[handle] = streams = self._streams_of(executable)
            for name, stream in streams.inputs.items() if self.is_synthetic else ():
                mode = self._config.options.syntheticDataMode
                self._synthetic[name] = synthetic_input(mode, stream)

    def _streams_of(self, executable: Executable) -> Streams:
        config, model = self._config, self._translation.model
        used = {(argument.kind, argument.name) for argument in executable.arguments}
        loops = config.batches, config.accumulation
        copies = lambda name: 1 if name in model.broadcast else config.replicas
        stream = lambda name, info: Stream(info, (*loops, copies(name)), copies(name))
        inputs = {
            name: stream(name, x) for name, x in model.inputs.items() if ("stream", name) in used
        }
        anchors = {name: x for name, x in self.anchors.items() if ("anchor", name) in used}
        translation, listed = self._translation, [x.name for x in model.proto.graph.input]
        read = {name for node in translation.analysis.ops.values() for name in node_reads(node)}
        infos = translation.table.infos
        weights = {x: stream(x, infos[x]) for x in listed if x in model.initial and x in read}
        timing = math.prod(loops), translation.exchange_period
        return Streams(inputs, anchors, listed, infos, weights, *timing)

    def run(self, handle: str, stepio: IStepIO) -> None:
        if handle not in self.programs:
            raise popart_exception(f"Program {handle} not found.")
        if self.is_synthetic:
            self._execute(handle, self._synthetic, {})
            return
        streams = self._streams[handle]
        if self.nanoseconds is None:
            stepio.check_streams(streams)
        stepio.run(streams, partial(self._execute, handle))

    def _may_fail_late(self, executable: Executable, pauses: bool) -> bool:
        """A check that fails stops its own batch's update, but not one that has been made."""
        config = self._config
        is_repeated = config.batches > 1 and bool(executable.checks or pauses)
        return is_repeated or config.has_stale_weights or config.checks_floats

    def _execute(
        self, handle: str, feeds: Arrays, into: Arrays, pause: Callable[[], None] | None = None
    ) -> Arrays:
        config, program, store = self._config, self.programs[handle], self.engine.store
        if self.is_seeded:
            store[steps.SEED] = self.ranks.seed(np.array(self.seed, UINT64), config.replicas)
        if config.rounds_stochastically:
            store[ROUNDING_SEED] = np.array(
                self.ranks.from_first(lambda: ~self.seed % WORD**2), UINT64
            )
        # A write to the store makes the program look at all its arguments again.
        if (pauses := pause is not None) != self._pauses:
            store[steps.PAUSE], self._pauses = np.array(pauses), pauses
        self.engine.functions[steps.PAUSE] = lambda _: pause and pause()
        is_risky = self._may_fail_late(program.executable, pauses)
        rollback = self._rollbacks[handle] if is_risky else None
        with (
            translated(),
            rollback.on_failure() if rollback else nullcontext(),
            self.ranks.together(),
        ):
            start = time.perf_counter_ns()
            try:
                results = self.engine.execute(program, feeds, into)
            except InputError as error:
                if str(error) not in program.executable.checks:
                    raise
                place, _, cause = str(error).partition("): ")
                raise poplar_application_runtime_error(f"{cause}, in {place})") from None
        self.nanoseconds = time.perf_counter_ns() - start
        high, low = divmod(self.seed, WORD)
        count = config.batches * config.accumulation
        self.seed = (high + count) % WORD * WORD + (low + count * config.all_replicas) % WORD
        return results
