"""Sequences and optionals."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise

import onnx

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant
from ...support.dims import same
from ...support.dtypes import INT64
from ...support.errors import ModelError
from .. import registry
from ..node import Subgraph
from ..values.containers import Absent, TensorSequence, Value
from .control_flow import NOT_STATIC, repeat
from .operands import checked_indices, integer, read_size

imports = partial(registry.imports, widen=False, containers=True)


@imports("SequenceEmpty")
def sequence_empty(*, dtype: int = 0) -> TensorSequence:
    return TensorSequence()


@imports("SequenceConstruct")
def sequence_construct(*elements: Tensor) -> TensorSequence:
    return TensorSequence.of(elements)


@imports("SequenceLength")
def sequence_length(sequence: TensorSequence) -> Tensor:
    return constant(sequence.length, INT64)


def _position(position: Tensor) -> int:
    return integer(position) if position.elements is None else read_size(position)


def _around(sequence: TensorSequence, position: int) -> Sequence[TensorSequence]:
    """What is before an element, the element, and what is after it."""
    before, rest = sequence.cut(position)
    if not rest.stacks:
        raise ModelError(f"position {position} is outside a sequence of {sequence.length}")
    return before, *rest.cut(1)


@imports("SequenceAt")
def sequence_at(sequence: TensorSequence, position: Tensor) -> Tensor:
    needs_table = len(sequence.stacks) == 1 or position.elements is None
    if needs_table and (table := sequence.stacked()) is not None:
        return f.take(table, checked_indices(position.reshape(()), table.shape[0], table), 0)
    return _around(sequence, _position(position))[1].stacks[0][0]


@imports("SequenceInsert")
def sequence_insert(
    sequence: TensorSequence, element: Tensor, position: Tensor | None = None
) -> TensorSequence:
    if position is None:
        return sequence + TensorSequence.of([element])
    before, after = sequence.cut(_position(position))
    return before + TensorSequence.of([element]) + after


@imports("SequenceErase")
def sequence_erase(sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    before, _, after = _around(sequence, -1 if position is None else _position(position))
    return before + after


@imports("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    axis = x.axis(axis)
    if split is not None and split.rank:
        bounds = list(accumulate(sizes := split.sizes(), initial=0))
        if any(size < 0 for size in sizes) or bounds[-1] != x.shape[axis]:
            raise ModelError(f"the sizes {sizes} do not add up to axis {axis} of {x.info}")
        return TensorSequence.of(x.along(axis, slice(*ends)) for ends in pairwise(bounds))
    if (size := 1 if split is None else _position(split)) < 1:
        raise ModelError(f"it cannot cut pieces of {size}")
    if size == 1 and not keepdims:  # With a `split` too, as PyTorch and ONNX Runtime have it.
        return TensorSequence((x.move_axis(axis, 0),))
    count, left = divmod(x.shape[axis], size)
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    whole = x.along(axis, slice(count * size)).reshape(shape).move_axis(axis, 0)
    rest = [x.along(axis, slice(count * size, None))] if left > 0 else []
    return TensorSequence((whole,)) + TensorSequence.of(rest)


@imports("ConcatFromSequence")
def concat_from_sequence(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Tensor:
    if not sequence.stacks:
        raise ModelError("the sequence is empty")
    if new_axis:
        return f.concat(sequence.stacks, 0).move_axis(0, axis)

    def joined(stack: Tensor) -> Tensor:
        count, *shape = stack.shape
        shape[axis] *= count
        return stack.move_axis(0, axis % len(shape)).reshape(shape)

    return f.concat(list(map(joined, sequence.stacks)), axis)


@imports("SequenceMap")
def sequence_map(*inputs: Tensor | TensorSequence, body: Subgraph) -> list[TensorSequence]:
    """An input that is a tensor goes whole to every step."""
    sequences = [x for x in inputs if isinstance(x, TensorSequence)]
    if any(x.length != sequences[0].length for x in sequences):
        raise ModelError(f"its sequences have the lengths {[x.length for x in sequences]}")

    def step(number: Tensor, *elements: Tensor) -> list[Tensor]:
        own = iter(elements)
        return body(*(x if isinstance(x, Tensor) else next(own) for x in inputs), step=number)

    stacks = [stack for x in sequences if (stack := x.stacked()) is not None]
    if len(stacks) == len(sequences) and not same(count := stacks[0].shape[0], 1):
        with suppress(*NOT_STATIC):
            return [TensorSequence((y,)) for y in repeat(count, [], stacks, step)]
    rows = zip(*(x.elements() for x in sequences), strict=True)
    results = [step(constant(number, INT64), *row) for number, row in enumerate(rows)]
    return [TensorSequence.of(y[i] for y in results) for i in range(len(body.proto.output))]


@imports("Optional")
def optional(value: Value | None = None, *, type: onnx.TypeProto | None = None) -> Value:
    return Absent() if value is None else value


@imports("OptionalHasElement")
def optional_has_element(value: Value | None = None) -> Tensor:
    return constant(not isinstance(value, Absent | None))


@imports("OptionalGetElement")
def optional_get_element(value: Value) -> Value:
    if isinstance(value, Absent):
        raise ModelError("the optional is empty")
    return value
