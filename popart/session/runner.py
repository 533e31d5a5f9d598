"""A session's compiled programs, and one run of them."""

import time
from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np

from benday import InputError
from benday.api.extend import steps
from benday.api.extend.programs import Engine, Executable, Program, Rollback
from benday.api.extend.tensors import UINT64

from ..enums import SyntheticDataMode
from ..errors import popart_exception, poplar_application_runtime_error, translated
from ..lowering.step import ROUNDING_COUNT
from ..lowering.translation import Translation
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
        infos = translation.table.infos
        self.anchors = {
            name: Stream(infos[name], tuple(config.leading_axes(name)))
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
            # A check that fails stops its own batch's update, but earlier batches have updated.
            if self._config.has_stale_weights or (executable.checks and self._config.batches > 1):
                self._rollbacks[handle] = Rollback(self.engine.store, executable)
            self._streams[handle] = streams = self._streams_of(executable)
            for name, stream in streams.inputs.items() if self.is_synthetic else ():
                mode = self._config.options.syntheticDataMode
                self._synthetic[name] = synthetic_input(mode, stream)

    def _streams_of(self, executable: Executable) -> Streams:
        config, model = self._config, self._translation.model
        used = {(argument.kind, argument.name) for argument in executable.arguments}
        loops = config.batches, config.accumulation
        inputs = {
            name: Stream(info, (*loops, 1 if name in model.broadcast else config.replicas))
            for name, info in model.inputs.items()
            if ("stream", name) in used
        }
        anchors = {name: x for name, x in self.anchors.items() if ("anchor", name) in used}
        return Streams(inputs, anchors, model.inputs, self._translation.table.infos)

    def run(self, handle: str, stepio: IStepIO) -> None:
        if handle not in self.programs:
            raise popart_exception(f"Program {handle} not found.")
        if self.is_synthetic:
            self._execute(handle, self._synthetic, {})
            return
        streams = self._streams[handle]
        if self.nanoseconds is None:
            stepio.check_streams(streams)
        targets = {name: stepio.output_array(name, x) for name, x in streams.anchors.items()}
        feeds = stepio.read_inputs(streams.inputs)
        direct = {name: array for name, array in targets.items() if array is not None}
        results = self._execute(handle, feeds, direct)
        stepio.write_anchors(
            {name: x for name, x in streams.anchors.items() if name not in direct}, results
        )

    def _execute(self, handle: str, feeds: Arrays, into: Arrays) -> Arrays:
        config, program = self._config, self.programs[handle]
        if self.is_seeded:
            seed = np.array(self.seed, UINT64)
            self.engine.store[steps.SEED] = self.ranks.seed(seed, config.replicas)
            self.engine.store[ROUNDING_COUNT] = np.zeros((), UINT64)
        rollback = self._rollbacks.get(handle)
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
