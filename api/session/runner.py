"""What runs a model's programs, for every kind of session."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...frontend.mode import ImportMode
from ...runtime.call import Arrays
from ...runtime.engine import Engine
from ...runtime.loaded import KEPT_PROGRAMS
from ...runtime.planning import KEPT_PLANS
from ...support.assumptions import Example
from ...support.dtypes import UINT64, DType, Shape, TensorInfo
from ...support.errors import InputError, ModelError
from ...support.executable import SEED, Executable
from ...support.plan import Plan, StepLoops
from ..compile.opened_model import OpenedModel, open_for_inference
from ..compile.programs import compile
from ..compile.spec import Fetch, ProgramSpec
from .feeds import Feeds
from .options import Options, tiles_per_call

if TYPE_CHECKING:
    from ...frontend.network import ModelSource, Network


class ShapeError(InputError, ModelError):
    """A node refuses shapes that the feed had a part in, so either may be what is wrong."""


class Runner:
    def __init__(self, model: OpenedModel, options: Options, feeds: Feeds | None = None) -> None:
        """`feeds` are the model's inputs, unless a loss adds to those."""
        self.options, self.outputs = options, model.outputs
        self.feeds = feeds or Feeds(model.inputs, set(model.initializers))
        # Nothing refers back to the runner, so dropping it frees the threads at once.
        compile_fed = partial(_compile_fed, self.feeds, options.cache)
        self.engine = Engine(compile_fed, tiles_per_call(options), options.concurrency)
        self.engine.store.load(model.initializers, model.stored)
        self.engine.store[SEED] = np.array(options.seed % 2**64, UINT64)
        plan = Plan(precision=options.precision, partials=options.partials, exact=options.exact)
        mode = ImportMode(partials=options.partials)
        self._adopt(ProgramSpec(model, mode=mode, plan=plan, tiles=self.engine.tiles))

    @staticmethod
    def for_inference(model: ModelSource, options: Options) -> Runner:
        return Runner(open_for_inference(model, cached=options.cache), options)

    def _adopt(self, base: ProgramSpec | None) -> None:
        self._base = base
        # Building a spec would cost as much as a small call does.
        general = lru_cache(KEPT_PROGRAMS)(partial(_general, base, self.feeds))
        self._fetching = lru_cache(KEPT_PLANS)(partial(_checked, self.feeds, general))

    @property
    def base(self) -> ProgramSpec:
        """What the specs of all its programs start from."""
        self.engine.require_open()
        assert self._base is not None
        return self._base

    @property
    def network(self) -> Network:
        return self.base.model.network

    def evaluate_with(self, **changes: Any) -> None:
        """From now on, run in inference mode, on the very weights that training uses.

        `changes` are to the mode of import.
        """
        mode = replace(self.base.mode, evaluating=True, **changes)
        plan = replace(self.base.plan, loops=StepLoops(dry=True), packs_floats=False)
        self._adopt(replace(self.base, mode=mode, plan=plan))

    def fetching(self, inputs: Mapping[str, TensorInfo], *names: str) -> ProgramSpec:
        """The program for some tensors, or else for the model's outputs."""
        results = Fetch(names or (*self.outputs,))
        return replace(self.base, inputs=self.feeds.general(inputs), results=results)

    def names(self, names: Iterable[str] | None) -> tuple[str, ...]:
        try:
            hash(wanted := () if names is None else tuple(names))
        except TypeError:
            wanted = None
        if wanted is None or isinstance(names, str):
            raise InputError(
                f"the tensors to return must be a list of names or None, not {names!r}"
            )
        return wanted or tuple(self.outputs)

    def run(
        self, names: Iterable[str] | None, feed: Mapping[str, Any], into: Arrays | None = None
    ) -> list[np.ndarray]:
        """Outputs go to the arrays in `into`, if their shapes follow from the feed's alone."""
        wanted = tuple(self.outputs) if names is None else self.names(names)
        arrays = self.feeds.convert(feed)
        spec = self._fetching(wanted, *[(name, x.dtype, x.shape) for name, x in arrays.items()])
        results = self.engine.run(spec, arrays, into)
        if len(results) < len(wanted):  # A tensor that is asked for twice gets two arrays.
            return [deepcopy(results[name]) for name in wanted]
        return [results[name] for name in wanted]

    def close(self) -> None:
        self.engine.close()
        self._adopt(None)


def _checked(
    feeds: Feeds,
    general: Callable[..., ProgramSpec],
    names: tuple[str, ...],
    *fed: tuple[str, DType, Shape],
) -> ProgramSpec:
    feeds.check_shapes({name: shape for name, _, shape in fed})
    return general(names, *[(name, dtype, len(shape)) for name, dtype, shape in fed])


def _general(
    base: ProgramSpec | None, feeds: Feeds, names: tuple[str, ...], *fed: tuple[str, DType, int]
) -> ProgramSpec:
    if base is None:
        raise InputError("the session is closed")
    return replace(base, inputs=feeds.with_symbols(fed), results=Fetch(names))


def _compile_fed(feeds: Feeds, cached: bool, spec: ProgramSpec, example: Example) -> Executable:
    """What the feed lacks is checked here, so that a call whose program is loaded pays nothing."""
    fed = {name: x for name, x in spec.inputs if name in feeds.ports}
    if not set(feeds.required) <= fed.keys():
        feeds.require(fed, spec.results.reads(spec.model.network))
    try:
        return compile(spec, example, cached=cached)
    except ModelError as error:
        if not hasattr(error, "node") or not (example.sizes or hasattr(error, "measured")):
            raise
        shown = ", ".join(
            f'"{name}" is {x.at(example.sizes)} for {feeds.ports[name]}' for name, x in fed.items()
        )
        raise ShapeError(f"{error}; in the feed, {shown}") from error
