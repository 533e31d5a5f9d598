"""What inference and training sessions share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..codegen.targets import host_target
from ..runtime.engine import Compile, Engine
from ..support.dtypes import UINT64, Shape, TensorInfo
from ..support.errors import InputError
from ..support.executable import SEED, Executable
from ..support.signature import Port
from .feeds import Feeds
from .jobs import Evaluation, Job
from .options import Options, tiles_per_call

if TYPE_CHECKING:
    from ..frontend.network import ModelSource, Network
    from .model import Model
    from .profile import Profile


def open_network(model: ModelSource | Model) -> Network:
    from ..frontend.network import Network
    from .model import Model

    return model.network() if isinstance(model, Model) else Network(model)


def infos_of(arrays: Mapping[str, np.ndarray]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(x.dtype, x.shape) for name, x in arrays.items()}


class Session:
    def __init__(self, model: ModelSource | Model, options: Options | None) -> None:
        if not isinstance(options, Options | None):
            raise InputError(f"options must be a benday.Options, not a {type(options).__name__}")
        self._options = options or Options()
        self._network = network = open_network(model)
        self._engine = Engine(tiles_per_call(self._options), self._options.concurrency)
        self._engine.store.load(network.initializers, network.stored)
        self._engine.store[SEED] = np.array(self._options.seed % 2**64, UINT64)
        self._feeds = Feeds(network.inputs, network.initializers)
        self._outputs = tuple(network.outputs)

    def _evaluation(self, names: tuple[str, ...]) -> Evaluation:
        return Evaluation(names, self._options)

    def _compiler(self, job: Job, inputs: Mapping[str, TensorInfo], trace: bool = False) -> Compile:
        def compile(answers: Sequence[np.ndarray]) -> Executable:
            self._feeds.check_shapes({name: info.shape for name, info in inputs.items()})
            self._feeds.require(inputs, job.reads(self._network))
            compilation = job.compilation(self._network, inputs, answers)
            return self._compiled(
                compilation.executable(host_target(), self._engine.tiles, trace=trace)
            )

        return compile

    def _compiled(self, executable: Executable) -> Executable:
        return executable

    def _names(self, names: Iterable[str] | None) -> tuple[str, ...]:
        if isinstance(names, str) or not isinstance(names, Iterable | None):
            raise InputError(
                f"the tensors to return must be a list of names or None, not {names!r}"
            )
        return tuple(names or self._outputs)

    def _evaluate(self, names: Iterable[str] | None, feed: Mapping[str, Any]) -> list[np.ndarray]:
        wanted = self._outputs if names is None else self._names(names)
        arrays = self._feeds.convert(feed)
        key = wanted, *[(name, x.dtype, x.shape) for name, x in arrays.items()]
        compile = lambda answers: self._compiler(self._evaluation(wanted), infos_of(arrays))(
            answers
        )
        results = self._engine.run(key, compile, arrays)
        if len(results) < len(wanted):
            return [results[name].copy() for name in wanted]
        return [results[name] for name in wanted]

    def _declared(self, shapes: Mapping[str, Sequence[int]] | None) -> dict[str, TensorInfo]:
        """The inputs' types, from these shapes and from those that the model fixes."""
        given: dict[str, Shape] = {name: tuple(map(int, x)) for name, x in (shapes or {}).items()}
        self._feeds.check_shapes(given)
        infos: dict[str, TensorInfo] = {}
        for name in dict.fromkeys([*self._feeds.required, *given]):
            port = self._feeds.ports[name]
            shape = given.get(name, port.shape)
            if (
                port.dtype is None
                or shape is None
                or not all(isinstance(n, int) and n >= 0 for n in shape)
            ):
                raise InputError(f'input "{name}" is {port}: give its shape')
            infos[name] = TensorInfo(port.dtype, tuple(shape))  # pyright: ignore
        return infos

    def get_inputs(self) -> list[Port]:
        """The inputs that must be fed, each with a `name`, `type` and `shape`."""
        return [self._feeds.ports[name] for name in self._feeds.required]

    def get_outputs(self) -> list[Port]:
        return list(self._network.outputs.values())

    def profile(self, feed: Mapping[str, Any], *, runs: int = 9) -> Profile:
        """Time each kernel of a run, or of a training step. No weight or state changes."""
        from .profiler import profile

        return profile(self, feed, runs)

    def close(self) -> None:
        """Free the threads, code and memory now, rather than when the session is dropped."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
