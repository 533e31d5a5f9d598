"""Finds the elements of the tensors that decide shapes, as far as compiling can know them.

What follows from constants and input sizes is worked out now. What depends on data is *measured*
as the program runs, and is a new symbol until then.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import UnionType
from typing import cast

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import graph, scope
from ..dialects.attributes import Provenance, info_of
from ..dialects.control_flow import ShapesVary
from ..dialects.interpreter import Interpreter
from ..dialects.shape_arithmetic import HOLD_SIZES, on_sizes
from ..dialects.syntax import Op
from ..dialects.tensor import Tensor
from ..dialects.traversal import reads, slice_of, walk
from ..support import dims
from ..support.assumptions import Assumptions, Example, Symbol, example
from ..support.dtypes import FLOAT64, FLOATS, INT64, SMALL
from .numbering import Numbering

GUESS, TYPICAL = 37, 256
"""What a measured size is taken to be before the first run, and what schedules are tuned for."""
_TRANSPARENT = (
    "graph.reshape",
    "graph.concat",
    "graph.cast",
    "graph.add",
    "graph.sub",
    "graph.mul",
)
"""The operands of these are measured instead of the result, which keeps related sizes related."""
_UNFORESEEABLE = graph.SeedOp | graph.ReplicaOp | graph.WhileOp | graph.ForOp | graph.ReportOp


class DataDependentShape(Exception):
    """The import cannot go on until the program so far has run, and has measured a value."""

    def __init__(self, measure: graph.MeasureOp) -> None:
        self.measure = measure


@dataclass(frozen=True)
class Sizing:
    """How one attempt at importing treats run-time sizes."""

    assumptions: Assumptions = field(default_factory=Assumptions)
    example: Example = field(default_factory=Example)
    is_exact: bool = True
    """Whether the program is tied to each value that it measures."""
    guesses: bool = False
    """Whether to go on from a size of which there is no example yet."""


@dataclass
class Measurer:
    top: Block
    sizing: Sizing
    weights: dict[str, np.ndarray]
    """The initializers that training does not change."""
    baked: set[str] = field(default_factory=set)
    """Those whose values are part of the program."""
    _numbering: Numbering = field(default_factory=Numbering)
    _symbols: dict[int, list[dims.Dim]] = field(default_factory=dict)
    _names: Counter[str] = field(default_factory=Counter)

    def resolve(self, x: Tensor, exactly: bool) -> np.ndarray:
        elements = self._elements(x.value, exactly)
        return elements.astype(x.dtype) if exactly else elements

    def _elements(self, value: SSAValue, exactly: bool) -> np.ndarray:
        needed = slice_of([value])
        if not needed or any(isinstance(x.owner, Block) for op in needed for x in reads(op)):
            raise ShapesVary("a shape depends on a value that the loop changes")
        if (found := self._worked_out(value, needed)) is not None:
            return found
        op = cast(graph.Primitive, value.owner)
        holds_sizes = (x.dtype in HOLD_SIZES and x.is_static for x in map(info_of, op.operands))
        if op.name in _TRANSPARENT and all(holds_sizes) and not exactly:
            operands = [self._elements(x, exactly) for x in op.operands]
            if (found := on_sizes(type(op), operands, op.settings, op.info)) is not None:
                return found
        if op.parent is not self.top:
            raise ShapesVary("a shape within a branch or loop depends on data")
        # Each measure stops the program, and exporters spell one mask out again at every use.
        if (number := self._numbering.number(value, needed)) not in self._symbols:
            self._symbols[number] = self._measure(Tensor(value), exactly)
        sizes = np.array(self._symbols[number], object).reshape(info_of(value).shape)
        if info_of(value).dtype in FLOATS:
            return sizes.astype(INT64).view(FLOAT64)
        return sizes.astype(INT64) if exactly or self.sizing.is_exact else sizes

    def _worked_out(self, value: SSAValue, ops: list[Operation]) -> np.ndarray | None:
        """The value, if it follows from sizes, constants and weights."""
        if not self._is_cheap(ops, _UNFORESEEABLE | graph.InputOp):
            return None
        interpreter = Interpreter(self.weights)
        for op in ops:
            operands = [interpreter.values[x] for x in reads(op)]
            if isinstance(op, graph.SizesOp):
                y = Tensor(op.result).symbolic
            elif not all(cast(Op, inner).is_static for inner in op.walk()):
                return None
            elif all(x.dtype != object for x in operands):
                interpreter.step(op)
                continue
            else:
                is_primitive = isinstance(op, graph.Primitive)
                y = on_sizes(type(op), operands, op.settings, op.info) if is_primitive else None
            if y is None:
                return None
            dtype = info_of(op.results[0]).dtype if dims.is_static(y.flat) else object
            interpreter.values[op.results[0]] = y.astype(dtype)
        self.baked |= {x.id.data for op in ops for x in walk(op) if isinstance(x, graph.WeightOp)}
        return interpreter.values[value]

    def _is_cheap(self, ops: list[Operation], unknown: UnionType) -> bool:
        return all(example(info_of(y).size) <= SMALL for op in ops for y in op.results) and not any(
            isinstance(x, unknown)
            or (isinstance(x, graph.WeightOp) and x.id.data not in self.weights)
            for op in ops
            for x in walk(op)
        )

    def _measure(self, x: Tensor, exactly: bool) -> list[dims.Dim]:
        assumptions, known = self.sizing.assumptions, self.sizing.example.sizes
        names = [self.new_name() for _ in range(x.size)]
        symbols = list(map(dims.symbol, names))
        with scope.inside(self.top):
            words = x.cast(FLOAT64).bitcast(INT64) if x.dtype in FLOATS else x.cast(INT64)
            op = scope.emit(graph.MeasureOp, [words.reshape([x.size]).value], symbols=symbols)
        if not set(assumptions.measured) >= set(names):
            values = [known[n] for n in names] if known.keys() >= set(names) else self._foreseen(op)
            if values is None:
                if exactly or self.sizing.is_exact or not self.sizing.guesses:
                    assumptions.symbols |= dict.fromkeys(names, Symbol(0, TYPICAL))
                    raise DataDependentShape(op)
                assumptions.guessed.update(names)
            for name, value in zip(names, values or [GUESS] * len(names), strict=True):
                assumptions.add_measured(name, Symbol(value, TYPICAL))
        return list(map(assumptions.current, symbols))  # type: ignore[return-value]

    def new_name(self) -> str:
        """It is the same in each program of a model, so that one can tell the next its value."""
        node = Provenance.at(scope.current().location).node
        stem = "_" + re.sub(r"\W", "_", node.rpartition("/")[2], flags=re.ASCII)
        self._names[stem] += 1
        return f"{stem}_{self._names[stem]}"

    @contextmanager
    def loop_symbols(self) -> Iterator[Callable[[Tensor, Sequence[int]], list[int]]]:
        """Gives a function that measures sizes at each step of a loop, given those of the first.

        One program must serve every step, so a guess is the only example. If a step has failed the
        guards of an earlier program, this raises `ShapesVary`.
        """
        assumptions, names = self.sizing.assumptions, list[str]()
        if self.sizing.is_exact or scope.current().builder.insertion_point.block is not self.top:
            raise ShapesVary("the shapes in the loop change from step to step")

        def measure(x: Tensor, first: Sequence[int]) -> list[int]:
            names.extend(f"{self.new_name()}_step" for _ in first)
            if names[0] in self.sizing.example.sizes:
                raise ShapesVary("the steps of the loop need different programs")
            scope.emit(graph.MeasureOp, [x.value], symbols=map(dims.symbol, names))
            for name, size in zip(names, first, strict=True):
                if name not in assumptions.measured:
                    assumptions.add_measured(name, Symbol(example(size) + GUESS, TYPICAL))
            assumptions.guessed.update(names)
            return [assumptions.current(dims.symbol(name)) for name in names]

        try:
            yield measure
        except BaseException:
            assumptions.forget(names)
            raise
        assumptions.guessed.difference_update(names)

    def _foreseen(self, op: graph.MeasureOp) -> list[int] | None:
        """An example from a few small inputs. It saves a compile, and the program checks it."""
        ops, feed = slice_of([op.input]), self.sizing.example.feed
        shapes = {
            x.id.data: tuple(map(example, info_of(x.result).shape))
            for x in ops
            if isinstance(x, graph.InputOp)
        }
        is_fed = all(name in feed and feed[name].shape == shape for name, shape in shapes.items())
        if self.sizing.assumptions.guessed or not (is_fed and self._is_cheap(ops, _UNFORESEEABLE)):
            return None
        interpreter = Interpreter({**self.weights, **feed})
        for inner in ops:
            interpreter.step(inner)
        return interpreter.values[op.input].tolist()
