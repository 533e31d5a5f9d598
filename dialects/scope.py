"""Where `Tensor` operations put the ops that they build, and what those ops are labelled with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ..support.dtypes import SMALL
from . import marks
from .attributes import Provenance
from .syntax import Op

OpT = TypeVar("OpT", bound=Op)


class Scope(NamedTuple):
    builder: Builder
    location: LocationAttr = UNKNOWN_LOC
    placement: Mapping[str, Attribute] = {}
    """The attributes that every op gets. `marks.py` lists them."""
    partials: str = ""
    """The partials type of contractions."""
    defers_rounding: bool = False
    """Whether a cast to a half type leaves the value float32 until it is stored."""
    resolve: Callable[[Any, bool], np.ndarray] | None = None
    """Finds the elements of a `Tensor` that decides a shape: exactly, or else as `Dim`s."""
    largest_folded: int = SMALL
    """The most elements in a constant that is worked out while compiling."""
    promotes: bool = False
    """Whether operands of different types combine, as they do in a user's own code."""
    apply_node: Callable[..., list[Any]] | None = None
    """Imports an ONNX node on some tensors, which is how `benday.ops` serves them."""


_current: ContextVar[Scope] = ContextVar("scope")


def current() -> Scope:
    return _current.get()


class entering:
    """Makes a scope the current one. `@contextmanager` would be too slow to enter for every op."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = _current.set(self._scope)

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)


def changed(**changes: Any) -> AbstractContextManager[None]:
    return entering(current()._replace(**changes))


def at(where: InsertPoint | Builder, like: Operation | None = None) -> AbstractContextManager[None]:
    """Build at a place, with the location and marks of the op `like`."""
    builder = where if isinstance(where, Builder) else Builder(where)
    if like is None:
        return entering(Scope(builder))
    return entering(Scope(builder, like.location, like.attributes))


def in_node(source: Provenance) -> AbstractContextManager[None]:
    """Go on building, with a node of the model as the location and origin of each op."""
    placement = marks.placement(current().placement) | marks.of_node(*source)
    return changed(location=source.location, placement=placement)


def before(op: Operation) -> AbstractContextManager[None]:
    return at(InsertPoint.before(op), like=op)


def inside(block: Block) -> AbstractContextManager[None]:
    """Go on building, at the end of another block."""
    return changed(builder=Builder(InsertPoint.at_end(block)))


@contextmanager
def body_of(
    kind: type[Op], *operands: SSAValue, arguments: Sequence[Attribute] = (), **settings: Any
) -> Iterator[Block]:
    """Build an op that has one region and no results, and go on building in that region."""
    block = Block(arg_types=arguments)
    emit(kind, operands, (), [Region(block)], **settings)
    with inside(block):
        yield block


def emit(
    kind: type[OpT],
    operands: Sequence[SSAValue] = (),
    results: Sequence[Attribute] = (),
    regions: Sequence[Region] = (),
    **settings: Any,
) -> OpT:
    scope = current()
    op = kind.make(
        operands, results, regions, location=scope.location, attributes=scope.placement, **settings
    )
    scope.builder.insert(op)
    return op
