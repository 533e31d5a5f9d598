"""What inference and training sessions share."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..codegen.targets import host_target
from ..runtime.engine import Compile, Engine
from ..support.dtypes import UINT64, Shape, TensorInfo
from ..support.errors import InputError, ModelError, ResourceError
from ..support.executable import SEED, Executable
from ..support.signature import Port
from . import caching
from .feeds import Feeds
from .jobs import Evaluation, Job
from .opened import ModelMetadata, OpenedModel
from .options import Options, tiles_per_call

if TYPE_CHECKING:
    from ..frontend.network import ModelSource, Network
    from .model import Model
    from .profile import Profile


class ShapeError(InputError, ModelError):
    """A node refuses shapes that the feed had a part in, so either may be what is wrong."""


def infos_of(arrays: Mapping[str, np.ndarray]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(x.dtype, x.shape) for name, x in arrays.items()}


class Session:
    def __init__(self, model: ModelSource | Model, options: Options | None) -> None:
        self._options = checked_options(options)
        opened = self._open(model)
        self._opened: OpenedModel | None = opened
        self._engine = Engine(tiles_per_call(self._options), self._options.concurrency)
        self._engine.store.load(opened.initializers, opened.stored)
        self._engine.store[SEED] = np.array(self._options.seed % 2**64, UINT64)
        self._feeds = Feeds(opened.inputs, set(opened.initializers))
        self._output_ports = opened.outputs
        self._outputs = tuple(opened.outputs)

    def _open(self, model: ModelSource | Model) -> OpenedModel:
        raise NotImplementedError

    @property
    def _model(self) -> OpenedModel:
        if self._opened is None:
            raise InputError("the session is closed")
        return self._opened

    @property
    def _network(self) -> Network:
        return self._model.network

    def _evaluation(self, names: tuple[str, ...]) -> Evaluation:
        return Evaluation(names, self._options)

    def _compiler(self, job: Job, inputs: Mapping[str, TensorInfo], trace: bool = False) -> Compile:
        def compile(answers: Sequence[np.ndarray]) -> Executable:
            self._feeds.check_shapes({name: info.shape for name, info in inputs.items()})
            program = self._model.fingerprint, job, sorted(inputs.items()), answers, trace
            key = caching.key_of(self._options, program, host_target(), self._engine.tiles)
            if (executable := caching.recall(key)) is None:
                executable = self._compile(job, inputs, answers, trace)
                caching.remember(key, executable)
            return self._compiled(executable)

        return compile

    def _compile(
        self, job: Job, inputs: Mapping[str, TensorInfo], answers: Sequence[np.ndarray], trace: bool
    ) -> Executable:
        from .compiler import collected_afterwards

        network, tiles = self._network, self._engine.tiles
        self._feeds.require(inputs, job.reads(network))
        try:
            with collected_afterwards():
                return job.compilation(network, inputs, answers).executable(
                    host_target(), tiles, trace=trace
                )
        except MemoryError:
            raise ResourceError(
                f"{network.label}: there is not enough memory to compile it"
            ) from None
        except ModelError as error:
            ports = self._feeds.ports
            is_free = any(ports[name].shape != list(x.shape) for name, x in inputs.items())
            if not hasattr(error, "node") or not (is_free or answers):
                raise
            fed = ", ".join(f'"{name}" is {x} for {ports[name]}' for name, x in inputs.items())
            raise ShapeError(f"{error}; in the feed, {fed}") from error

    def _compiled(self, executable: Executable) -> Executable:
        return executable

    def _names(self, names: Iterable[str] | None) -> tuple[str, ...]:
        try:
            hash(wanted := () if names is None else tuple(names))
        except TypeError:
            wanted = None
        if wanted is None or isinstance(names, str):
            raise InputError(
                f"the tensors to return must be a list of names or None, not {names!r}"
            )
        return wanted or self._outputs

    def _evaluate(self, names: Iterable[str] | None, feed: Mapping[str, Any]) -> list[np.ndarray]:
        wanted = self._outputs if names is None else self._names(names)
        arrays = self._feeds.convert(feed)

        def compile(answers: Sequence[np.ndarray]) -> Executable:
            return self._compiler(self._evaluation(wanted), infos_of(arrays))(answers)

        results = self._engine.run(program_key(wanted, arrays), compile, arrays)
        if len(results) < len(wanted):  # A tensor that is asked for twice gets two arrays.
            return [results[name].copy() for name in wanted]
        return [results[name] for name in wanted]

    def _declared(self, shapes: Mapping[str, Sequence[int]] | None) -> dict[str, TensorInfo]:
        """The inputs' types, from these shapes and from those that the model fixes."""
        try:
            given: dict[str, Shape] = {
                name: tuple(map(operator.index, shape)) for name, shape in (shapes or {}).items()
            }
        except (AttributeError, TypeError):
            raise InputError(f"shapes must map input names to sizes, not {shapes!r:.80}") from None
        self._feeds.check_shapes(given)
        infos: dict[str, TensorInfo] = {}
        for name in dict.fromkeys([*self._feeds.required, *given]):
            port = self._feeds.ports[name]
            shape = given.get(name, port.shape)
            sizes = tuple(n for n in shape or () if isinstance(n, int) and n >= 0)
            if port.dtype is None or shape is None or len(sizes) < len(shape):
                raise InputError(f'input "{name}" is {port}: give its shape')
            infos[name] = TensorInfo(port.dtype, sizes)
        return infos

    def get_inputs(self) -> list[Port]:
        """The inputs that must be fed, each with a `name`, `type` and `shape`."""
        return _copies(self._feeds.ports[name] for name in self._feeds.required)

    def get_outputs(self) -> list[Port]:
        return _copies(self._output_ports.values())

    def get_overridable_initializers(self) -> list[Port]:
        """The inputs that have a default."""
        return _copies(x for x in self._feeds.ports.values() if x.name not in self._feeds.required)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata()

    def profile(self, feed: Mapping[str, Any], *, runs: int = 9) -> Profile:
        """Time each kernel of a run, or of a training step. No weight or state changes."""
        from .profiler import profile

        return profile(self, feed, runs)

    def close(self) -> None:
        """Free the threads, code and memory now, rather than when the session is dropped."""
        self._engine.close()
        self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def checked_options(options: object) -> Options:
    if not isinstance(options, Options | None):
        raise InputError(f"options must be a benday.Options, not a {type(options).__name__}")
    return options or Options()


def program_key(
    names: tuple[str, ...], inputs: Mapping[str, np.ndarray] | Mapping[str, TensorInfo]
) -> tuple[object, ...]:
    """What decides the program of an evaluation. The order of the feed does not."""
    return names, frozenset([(name, x.dtype, x.shape) for name, x in inputs.items()])


def _copies(ports: Iterable[Port]) -> list[Port]:
    """Callers fill in the symbolic sizes of a shape in place."""
    return [Port(x.name, x.dtype, x.shape and list(x.shape)) for x in ports]
