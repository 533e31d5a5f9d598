"""Functions and structured control flow, over `llvmlite.ir`. Everything is emitted in SSA form."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from llvmlite import ir

from ...support.dtypes import FLOAT32, INT32, INT64
from ...support.target import Target
from .values import INT, POINTER, Emitter, Index, Pointer, Vector, first_lanes, larger, smaller

Value = Pointer | Index
WIDEST_TAIL = 16
"""The end of a row of wider vectors than this is first done in narrower ones."""
TYPES: dict[str, Any] = {
    "p": POINTER,
    "i": ir.IntType(64),
    "n": INT,
    "f": ir.FloatType(),
    "": ir.VoidType(),
}
"""`n` is C's `int`, which is widened to an int64 where it comes in, and cut where it goes out."""


class Routine:
    """A function that is compiled once, for all layers, shapes and programs that call it."""

    kind: str
    parameters: str
    returns: str = ""
    """A letter of `TYPES` for each."""

    @cached_property
    def symbol(self) -> str:
        return f"{self.kind}_{hashlib.blake2b(self.identity().encode(), digest_size=8).hexdigest()}"

    def identity(self) -> str:
        """Equal for routines with equal code."""
        return repr(self)

    def emit(self, fn: Function, *arguments: Any, **keywords: Any) -> Value | None:
        raise NotImplementedError


class NamedRoutine(Routine):
    """A routine that is known by its name."""

    @cached_property
    def symbol(self) -> str:
        return self.kind


def _with_leaves(x: Any, change: Callable[[Any], Any]) -> Any:
    if dataclasses.is_dataclass(x) and isinstance(x, Routine):
        return type(x)(*(_with_leaves(getattr(x, f.name), change) for f in dataclasses.fields(x)))
    if isinstance(x, tuple):
        return getattr(x, "_make", tuple)(_with_leaves(item, change) for item in x)
    return change(x)


class _WithArguments(Routine):
    """A dataclass routine with run-time numbers in its fields, which become further arguments."""

    def __init__(self, routine: Routine) -> None:
        self.numbers: list[Vector] = []
        taken = lambda x: self.numbers.append(x) or ... if isinstance(x, Vector) else x
        self.form = _with_leaves(routine, taken)
        self.kind, self.parameters = routine.kind, routine.parameters + "i" * len(self.numbers)

    def identity(self) -> str:
        return self.form.identity()

    def emit(self, fn: Function, *arguments: Any) -> None:
        numbers = iter(arguments[(own := len(self.form.parameters)) :])
        _with_leaves(self.form, lambda x: next(numbers) if x is ... else x).emit(
            fn, *arguments[:own]
        )


class Function(Emitter):
    def __init__(self, module: ir.Module, routine: Routine, target: Target) -> None:
        super().__init__(module, target)
        self.callees: dict[str, Routine] = {}
        self.function = self._declared(routine)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block("entry"))
        self._returns = routine.returns
        self.leave(routine.emit(self, *map(self._value, self.function.args)))

    def add_attributes(self, *texts: str) -> None:
        add_attributes(self.function, *texts)

    def _value(self, x: Any) -> Any:
        if x.type == POINTER:
            return Pointer(self, x)
        if x.type == INT:
            return Vector(self, x, INT32).convert("sext", INT64)
        return Vector(self, x, FLOAT32 if x.type == TYPES["f"] else INT64)

    def _operand(self, x: Value, letter: str = "") -> Any:
        x = self.index(x) if isinstance(x, int) else x
        return x.convert("trunc", INT32).ir if letter == "n" and isinstance(x, Vector) else x.ir

    def leave(self, result: Value | None = None) -> None:
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(self._operand(result, self._returns))

    def leave_if(self, condition: Vector, result: Value | None = None) -> None:
        with self.when(condition):
            self.leave(result)

    def _declared(self, routine: Routine) -> ir.Function:
        parameters = [TYPES[letter] for letter in routine.parameters]
        return self.declare(routine.symbol, TYPES[routine.returns], parameters)

    def address_of(self, routine: Routine) -> Pointer:
        self.callees[routine.symbol] = routine
        return self.address(self._declared(routine))

    def call(self, routine: Routine, *arguments: Value) -> Any:
        if dataclasses.is_dataclass(routine) and (general := _WithArguments(routine)).numbers:
            routine, arguments = general, (*arguments, *general.numbers)
            general.numbers = []
        self.callees[routine.symbol] = routine
        return self.call_named(routine.symbol, routine.parameters, routine.returns, arguments)

    def call_named(
        self, name: str, parameters: str, returns: str, arguments: Sequence[Value]
    ) -> Any:
        operands = [self._operand(*pair) for pair in zip(arguments, parameters, strict=True)]
        callee = self.declare(name, TYPES[returns], [TYPES[letter] for letter in parameters])
        return self._value(self.builder.call(callee, operands))

    def call_pointer(self, callee: Pointer, *arguments: Value) -> None:
        listed = ", ".join(f"{x.type} {x.get_reference()}" for x in map(self._operand, arguments))
        self.index(0).raw(f"call void {callee.ir.get_reference()}({listed})", ir.VoidType())

    def local(self, words: int) -> Pointer:
        """Memory on the stack, in int64 words."""
        entry = ir.IRBuilder(self.function.entry_basic_block)
        entry.position_at_start(self.function.entry_basic_block)
        slot: Any = entry.alloca(ir.ArrayType(ir.IntType(64), words))
        slot.type = POINTER
        self.builder.position_at_end(self.builder.block)
        return Pointer(self, slot, INT64)

    # Control flow. The loops are generators, whose Python body runs once to emit the loop's body.

    def loop(
        self,
        start: Index,
        stop: Index,
        step: Index = 1,
        *,
        carried: list[Vector] | None = None,
        unroll: int = 1,
    ) -> Iterator[Index]:
        """Count from start to stop. The body updates `carried` in place.

        A loop of at most `unroll` steps is written out.
        """
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            if len(steps := range(start, stop, step)) <= unroll:
                yield from steps
                return
            enters = None
        else:
            enters = self.index(start) < stop
        state = [] if carried is None else carried
        lanes = [x.lanes for x in state]
        initial, before = [self.index(start), *map(Vector.in_registers, state)], self.builder.block
        body, after = (self.function.append_basic_block(name) for name in ("loop", "done"))
        if enters is None:
            self.builder.branch(body)
        else:
            self.builder.cbranch(enters.ir, body, after)
        self.builder.position_at_end(body)
        counter, *wide = phis = [self._phi(x, before) for x in initial]
        state[:] = map(Vector.narrowed, wide, lanes)
        yield counter
        following, last = [counter + step, *map(Vector.in_registers, state)], self.builder.block
        for phi, x in zip(phis, following, strict=True):
            phi.ir.add_incoming(x.ir, last)
        self.builder.cbranch((following[0] < stop).ir, body, after)
        self.builder.position_at_end(after)
        wide = following[1:]
        if enters is not None:
            wide = [self._phi(x, before) for x in initial[1:]]
            for phi, x in zip(wide, following[1:], strict=True):
                phi.ir.add_incoming(x.ir, last)
        state[:] = map(Vector.narrowed, wide, lanes)

    def chunks(
        self,
        size: Index,
        lanes: int,
        first: Index,
        last: Index,
        carried: list[Vector] | None = None,
    ) -> Iterator[tuple[Index, int]]:
        """The position and width of an axis's vectors `first` to `last`.

        The axis may end in a short vector. If its size is dynamic, that is done lane by lane.
        """
        whole, is_even = size // lanes, lanes == 1 or (isinstance(size, int) and not size % lanes)
        for chunk in self.loop(first, last if is_even else smaller(last, whole), carried=carried):
            yield chunk * lanes, lanes
        for _ in () if is_even else self.loop(larger(first, whole), last, carried=carried):
            if isinstance(size, int):
                yield whole * lanes, size % lanes
                continue
            done = whole * lanes
            for width in [lanes // 4] * (lanes > WIDEST_TAIL and not lanes % 4) + [1]:
                stop = size // width * width
                yield from ((i, width) for i in self.loop(done, stop, width, carried=carried))
                done = stop

    def masked_chunks(
        self, start: Index, stop: Index, lanes: int, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Index, Vector | None]]:
        """Whole vectors from a multiple of `lanes` on. One that passes `stop` comes with a mask."""
        whole = stop // lanes * lanes
        for position in self.loop(start, whole, lanes, carried=carried):
            yield position, None
        for position in self.loop(larger(start, whole), stop, lanes, carried=carried):
            yield position, first_lanes(self, stop - position, lanes)

    def widths(self, panel: Index, columns: Index, width: int) -> Iterator[Index]:
        """Emit the body for a whole panel of columns, and for the last one if that is short."""
        whole, rest = columns // width, columns % width
        for is_whole in self.either(panel < whole if whole and rest else bool(whole)):
            yield width if is_whole else rest

    def repeat(self, carried: list[Vector]) -> Iterator[None]:
        """Run the body, and again for as long as the first carried value is true."""
        before = self.builder.block
        body, after = (self.function.append_basic_block(name) for name in ("repeat", "done"))
        self.builder.branch(body)
        self.builder.position_at_end(body)
        carried[:] = phis = [self._phi(x, before) for x in carried]
        yield
        for phi, x in zip(phis, carried, strict=True):
            phi.ir.add_incoming(x.ir, self.builder.block)
        self.builder.cbranch(carried[0].ir, body, after)
        self.builder.position_at_end(after)

    def _phi(self, value: Vector, block: ir.Block) -> Vector:
        phi = self.builder.phi(value.ir.type)
        phi.add_incoming(value.ir, block)
        return value.like(phi)

    @contextmanager
    def when(self, condition: Vector) -> Iterator[None]:
        then, after = (self.function.append_basic_block(name) for name in ("then", "next"))
        self.builder.cbranch(condition.ir, then, after)
        self.builder.position_at_end(then)
        yield
        if not self.builder.block.is_terminated:
            self.builder.branch(after)
        self.builder.position_at_end(after)

    def either(self, condition: Vector | bool) -> Iterator[bool]:
        """Emit the body twice, for a true and for a false condition."""
        if isinstance(condition, bool):
            yield condition
            return
        yes, no, after = (self.function.append_basic_block(n) for n in ("then", "else", "next"))
        self.builder.cbranch(condition.ir, yes, no)
        for block in yes, no:
            self.builder.position_at_end(block)
            yield block is yes
            self.builder.branch(after)
        self.builder.position_at_end(after)


def add_attributes(function: ir.Function, *texts: str) -> None:
    """llvmlite's own method takes only the few that it lists."""
    function.attributes.update(texts)


def new_module(target: Target) -> ir.Module:
    module = ir.Module(context=ir.Context())
    module.triple = target.triple
    return module


def define(module: ir.Module, routines: Iterable[Routine], target: Target) -> list[Routine]:
    """Emit some routines. Returns those that they call and that the module still lacks."""
    callees: dict[str, Routine] = {}
    for routine in routines:
        callees |= Function(module, routine, target).callees
    return [x for symbol, x in callees.items() if module.get_global(symbol).is_declaration]


def define_all(module: ir.Module, routines: Iterable[Routine], target: Target) -> None:
    """With everything that they call."""
    while routines := define(module, routines, target):
        pass
