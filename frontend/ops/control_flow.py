"""If, Loop and Scan. Each is one op with regions if its shapes allow, and is inlined if not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import onnx

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.control_flow import Body, ShapesVary, cond, for_loop, passed, preview, while_loop
from ...dialects.tensor import Tensor, constant, full, iota, where
from ...dialects.traversal import reads, slice_of
from ...support.assumptions import example
from ...support.dims import Dim, maximum, minimum
from ...support.dtypes import FLOATS, INT64
from ...support.errors import ModelError, UnsupportedError
from ..growing_loops import growing_loop
from ..limits import require_unrollable
from ..measuring import Measurer
from ..node import Node, Subgraph
from ..registry import imports
from ..values.appending import appended_as_outputs
from ..values.containers import Container, TensorSequence, Value
from .operands import element_type, integer, read_size
from .sliding import Ints, per_axis

# A body that will not run need not fit the shapes that it would be given.
NOT_STATIC = (ShapesVary, ModelError)

WHOLE_MODEL = 100
"""So many nodes in a branch."""

Step = Callable[..., Sequence[Tensor]]
"""From the step's number, the carried values and its rows: the next values, then its outputs."""


def is_trained(node: Node) -> bool:
    """Whether the node is part of a program that updates state or takes gradients."""
    return bool(node.mode.stateful or node.mode.variables or node.mode.watched)


def _is_switch(condition: Tensor, branch: Body) -> bool:
    """Whether a fed flag chooses between whole models, as in a merged decoder.

    Each is then a program of its own, which writes its results in place.
    """
    is_fed = lambda op: isinstance(op, graph.InputOp | graph.View)
    is_large = isinstance(branch, Subgraph) and len(branch.proto.node) >= WHOLE_MODEL
    return is_large and all(map(is_fed, slice_of([condition.value])))


def _cond_of_two_shapes(condition: Tensor, *branches: Subgraph) -> list[Tensor]:
    """Each branch pads its results to the larger size, and the measured condition cuts them."""
    pairs = list(zip(*(preview([], branch) for branch in branches), strict=True))
    if any(a.rank != b.rank for a, b in pairs):
        raise ShapesVary("the branches differ in rank")
    if not isinstance(taken := minimum(read_size(condition), 1), Dim):
        return branches[not taken]()

    def padded(branch: Subgraph) -> list[Tensor]:
        flat = ((y.reshape([y.size]), a, b) for y, (a, b) in zip(branch(), pairs, strict=True))
        return [f.pad(y, [0], [maximum(a.size, b.size) - y.size]) for y, a, b in flat]

    def cut(flat: Tensor, a: Tensor, b: Tensor) -> Tensor:
        shape = [n + (m - n) * taken for m, n in zip(a.shape, b.shape, strict=True)]
        return f.sliced(flat, [0], [1], [math.prod(shape)]).reshape(shape)

    results = cond(condition, *(partial(padded, branch) for branch in branches))
    return [cut(flat, *pair) for flat, pair in zip(results, pairs, strict=True)]


@imports("If", widen=False)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    condition = condition.reshape(())
    if condition.constant is None and not _is_switch(condition, then_branch):
        with suppress(*NOT_STATIC):
            return cond(condition, then_branch, else_branch)
        with suppress(*NOT_STATIC):
            return _cond_of_two_shapes(condition, then_branch, else_branch)
    return then_branch() if condition.known() else else_branch()


def repeat(
    count: int, initial: Sequence[Tensor], sequences: Sequence[Tensor], step: Step
) -> list[Tensor]:
    counting = lambda number, *rest: [number + 1, *step(number, *rest)]
    return for_loop(count, [constant(0, INT64), *initial], sequences, counting)[1:]


def unroll(
    goes_on: Callable[[int, Sequence[Tensor]], bool],
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    step: Step,
    outputs: Sequence[onnx.ValueInfoProto],
) -> list[Tensor]:
    """Like `repeat`, with a copy of the body for each step, so that their shapes may differ."""
    carried, rows = list(initial), []
    while goes_on(number := len(rows), carried):
        require_unrollable(number + 1)
        results = step(constant(number, INT64), *carried, *(x[number] for x in sequences))
        carried = list(results[: len(initial)])
        rows.append(results[len(initial) :])
    if not rows:
        return [*carried, *(no_rows(value.type.tensor_type) for value in outputs)]
    return [*carried, *map(f.stack, zip(*rows, strict=True))]


def no_rows(declared: onnx.TypeProto.Tensor) -> Tensor:
    dtype = element_type(declared.elem_type or onnx.TensorProto.FLOAT)
    return full((0, *(max(size.dim_value, 0) for size in declared.shape.dim)), 0, dtype)


@dataclass(frozen=True)
class Loop:
    """The first of its carried values is the condition."""

    body: Subgraph
    limit: Tensor | None
    initial: Sequence[Tensor]

    @property
    def outputs(self) -> Sequence[onnx.ValueInfoProto]:
        return self.body.proto.output[len(self.initial) :]

    def step(self, number: Tensor, condition: Tensor, *carried: Tensor) -> list[Tensor]:
        ranks = (len(value.type.tensor_type.shape.dim) for value in self.body.proto.input)
        scalars = (x.reshape([1] * n) for x, n in zip((number, condition), ranks, strict=False))
        condition, *results = self.body(*scalars, *carried, step=number)
        return [condition.reshape(()), *results]

    def goes_on(self, number: Tensor, condition: Tensor) -> Tensor:
        return condition if self.limit is None else condition & (number < self.limit)

    def never_breaks(self) -> bool:
        true, start = constant(True), constant(0, INT64)
        arguments = [x.info for x in (start, *self.initial[1:])]
        step = lambda number, *carried: self.step(number, true, *carried)
        return bool(self.initial[0].splat and preview(arguments, step)[0].splat)

    def counting_step(self, _: Tensor, number: Tensor, *carried: Tensor) -> list[Tensor]:
        """Carries whether to go on and the number of steps, before the loop's own values."""
        results = self.step(number, constant(True), *carried[1:])
        return [self.goes_on(number + 1, results[0]), number + 1, *results]

    def counting_start(self) -> list[Tensor]:
        start = constant(0, INT64)
        return [self.goes_on(start, self.initial[0]), start, *self.initial]

    def run_while(self) -> list[Tensor]:
        """The number of steps, then the last carried values."""
        step = lambda *carried: self.counting_step(*carried)[: len(carried)]
        return while_loop(self.counting_start(), step)[1:]

    def is_counted(self) -> bool:
        """Whether no float that it carries has a say in how long it runs."""
        steered: list[bool] = []

        def step(*carried: Tensor) -> list[Tensor]:
            floats = {passed(x) for x in carried if x.dtype in FLOATS}
            results = self.counting_step(*carried)[: len(carried)]
            steering = slice_of(passed(y) for y in results if y.dtype not in FLOATS)
            steered.extend(not floats.isdisjoint(reads(op)) for op in steering)
            return []

        preview([x.info for x in self.counting_start()], step)
        return not any(steered)

    def rehearsal(self) -> Loop:
        """A copy of the importer hands out the same random keys as the original will."""
        return replace(self, body=replace(self.body, importer=copy(self.body.importer)))

    def run_growing(self, measurer: Measurer) -> list[Tensor]:
        return growing_loop(self.counting_start(), self.counting_step, measurer)[3:]

    def run_counted(self, count: int) -> list[Tensor]:
        step = lambda number, *carried: self.step(number, constant(True), *carried)[1:]
        return repeat(count, self.initial[1:], [], step)

    def run_padded(self, count: int) -> list[Tensor]:
        """Stack `count` rows of each output. Those after the loop's end are zeros."""
        types = [x.info for x in (constant(0, INT64), *self.initial)]
        rows = [y.info for y in preview(types, self.step)[len(self.initial) :]]

        def step(number: Tensor, goes_on: Tensor, *carried: Tensor) -> list[Tensor]:
            idle = lambda: [goes_on, *carried, *(full(row.shape, 0, row.dtype) for row in rows)]
            return cond(goes_on, lambda: self.step(number, constant(True), *carried), idle)

        return repeat(max(count, 0), self.initial, [], step)[1:]

    def run_unrolled(self) -> list[Tensor]:
        def goes_on(number: int, carried: Sequence[Tensor]) -> bool:
            within = self.limit is None or number < limit
            return within and bool(carried[0].known())

        limit = 0 if self.limit is None else integer(self.limit)
        step = lambda number, _, *carried: self.step(number, constant(True), *carried)
        return unroll(goes_on, self.initial, [], step, self.outputs)[1:]


def _rolled(whole: Loop, node: Node) -> list[Tensor] | None:
    """The loop as one op, if its shapes allow.

    Only a counted loop has a gradient, so in training the steps are counted first.
    """
    limit, count = whole.limit, 0
    try:
        if whole.never_breaks():
            if limit is None:
                raise UnsupportedError("it has no trip count, and its condition is always true")
            if limit.constant is not None or whole.outputs or is_trained(node):
                return whole.run_counted(count := read_size(f.maximum(limit, 0)))
        if not (whole.outputs or (is_trained(node) and whole.rehearsal().is_counted())):
            return whole.run_while()[2:]
        if not is_trained(node):
            with suppress(ShapesVary):
                return whole.run_growing(node.importer.measurer)
        return whole.run_counted(read_size(whole.rehearsal().run_while()[0]))
    except ShapesVary:
        require_unrollable(0 if isinstance(count, Dim) else count)
        if not is_trained(node):
            with suppress(*NOT_STATIC):
                return whole.run_growing(node.importer.measurer)
        require_unrollable(example(count))
    except ModelError:
        pass
    return None


def _rolled_with_sequences(whole: Loop, node: Node) -> list[Value] | None:
    """The same for a loop that carries sequences, if it only appends to them."""
    _, *initial = whole.initial
    listed = {i: x for i, x in enumerate(initial) if isinstance(x, TensorSequence)}
    tensors = [x for x in whole.initial if isinstance(x, Tensor)]
    body = appended_as_outputs(whole.body.proto, list(listed))
    if body is None or len(listed) + len(tensors) < len(whole.initial):
        return None
    if (
        found := _rolled(Loop(replace(whole.body, proto=body), whole.limit, tensors), node)
    ) is None:
        return None
    results: list[Value] = [*found[: -len(listed)]]
    for (number, start), stack in zip(listed.items(), found[-len(listed) :], strict=True):
        results.insert(number, start + TensorSequence((stack,)))
    return results


@imports("Loop", widen=False, containers=True)
def loop(
    limit: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Tensor,
    body: Subgraph,
    node: Node,
    padded: bool = False,
) -> Sequence[Value]:
    """With `padded`, stacked outputs have a row for every trip of a constant count, made or not."""
    limit = None if limit is None else limit.reshape(()).cast(INT64)
    condition = constant(True) if condition is None else condition.reshape(())
    whole = Loop(body, limit, [condition, *initial])
    if padded and whole.outputs and limit is not None and limit.constant is not None:
        with suppress(*NOT_STATIC):
            if not whole.never_breaks():
                return whole.run_padded(integer(limit))
    has_containers = any(isinstance(x, Container) for x in initial)
    results = (_rolled_with_sequences if has_containers else _rolled)(whole, node)
    return whole.run_unrolled() if results is None else results


def count_states(inputs: Sequence[Tensor], scanned: int) -> int:
    if not 1 <= scanned <= len(inputs):
        raise ModelError(f"num_scan_inputs is {scanned}, but must be from 1 to {len(inputs)}")
    return len(inputs) - scanned


def scan_rows(
    body: Subgraph, initial: Sequence[Tensor], sequences: Sequence[Tensor], step: Step
) -> list[Tensor]:
    count = sequences[0].shape[0]
    if any(x.shape[0] != count for x in sequences):
        raise ModelError(f"its sequences have the lengths {[x.shape[0] for x in sequences]}")
    try:
        return repeat(count, initial, sequences, step)
    except ShapesVary:
        require_unrollable(count := int(count))
        outputs = body.proto.output[len(initial) :]
        return unroll(lambda number, _: number < count, initial, sequences, step, outputs)


@imports("Scan", since=9, widen=False)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = None,
    scan_input_directions: Ints = None,
    scan_output_axes: Ints = None,
    scan_output_directions: Ints = None,
) -> list[Tensor]:
    def settings(side: str, tensors: Sequence[Tensor], axes: Ints, directions: Ints) -> zip:
        axes = per_axis(f"scan_{side}_axes", axes, len(tensors), 0)
        directions = per_axis(f"scan_{side}_directions", directions, len(tensors), 0)
        return zip(tensors, axes, (-1 if back else 1 for back in directions), strict=True)

    states = count_states(inputs, num_scan_inputs)
    scanned = settings("input", inputs[states:], scan_input_axes, scan_input_directions)
    sequences = [x.move_axis(axis, 0)[::order] for x, axis, order in scanned]
    step = lambda number, *arguments: body(*arguments, step=number)
    results = scan_rows(body, inputs[:states], sequences, step)
    stacked = settings("output", results[states:], scan_output_axes, scan_output_directions)
    return [*results[:states], *(y[::order].move_axis(0, axis) for y, axis, order in stacked)]


@imports("Scan", since=8, widen=False)
def scan_batch(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = None,
) -> list[Tensor]:
    """One scan for each row of a batch. Past its length a row keeps its states and gives zeros."""
    states, (batch, steps) = count_states(inputs, num_scan_inputs), inputs[-1].shape[:2]
    backwards = per_axis("directions", directions, num_scan_inputs, 0)
    lengths = full([batch], steps, INT64) if lengths is None else lengths.cast(INT64)
    f.check((lengths >= 0) & (lengths <= steps), f"a sequence length is outside 0 to {steps}")

    def scan_one(row: Tensor, length: Tensor, *own: Tensor) -> list[Tensor]:
        def step(number: Tensor, *arguments: Tensor) -> list[Tensor]:
            results = body(*arguments, step=row * steps + number)
            idle = [*arguments[:states], *map(f.zeros_like, results[states:])]
            return [where(number < length, *pair) for pair in zip(results, idle, strict=True)]

        mirror, scanned = length - 1 - iota(steps), zip(own[states:], backwards, strict=True)
        sequences = [f.take(x, mirror, 0) if back else x for x, back in scanned]
        return scan_rows(body, own[:states], sequences, step)

    return scan_rows(body, [], [lengths, *inputs], scan_one)
