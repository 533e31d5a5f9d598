"""Where the elements of a tensor lie in a buffer, and what each view does to that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .assumptions import magnitude
from .dims import quotient
from .dtypes import Shape


class NeedsCopy(Exception):
    """No strides describe this reshape."""


class Layout(NamedTuple):
    """Strides and the offset count elements. An axis of size one has stride zero."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> Layout:
        sizes = tuple(shape)
        steps = (0 if size == 1 else step for size, step in zip(sizes, strides, strict=True))
        return Layout(sizes, tuple(steps), offset)

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> Layout:
        """Without gaps. `order` lists the axes from outermost to innermost."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], stride = stride, stride * shape[axis]
        return Layout.of(shape, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def repeats(self) -> bool:
        """Whether some axis is broadcast."""
        return any(
            n not in (0, 1) and not step for n, step in zip(self.shape, self.strides, strict=True)
        )

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost. One without a stride follows the axis before it."""
        keys, last = [], math.inf
        for stride in self.strides:
            keys.append(last := magnitude(stride) or last)
        return tuple(sorted(range(len(keys)), key=lambda axis: -keys[axis]))

    def transpose(self, perm: Iterable[int]) -> Layout:
        axes = list(perm)
        return Layout.of(
            (self.shape[a] for a in axes), (self.strides[a] for a in axes), self.offset
        )

    def broadcast(self, shape: Shape) -> Layout:
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def slice(self, starts: Shape, steps: Shape, shape: Shape) -> Layout:
        skipped = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = (step * stride for step, stride in zip(steps, self.strides, strict=True))
        return Layout.of(shape, strides, self.offset + skipped)

    def narrow(self, axis: int, start: int, size: int) -> Layout:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return Layout.of(shape, self.strides, self.offset + start * self.strides[axis])

    def windows(self, axes: Shape, sizes: Shape, strides: Shape, dilations: Shape) -> Layout:
        shape, steps = [*self.shape, *sizes], list(self.strides)
        for axis, size, stride, dilation in zip(axes, sizes, strides, dilations, strict=True):
            shape[axis] = (shape[axis] - (size - 1) * dilation - 1) // stride + 1
            steps.append(steps[axis] * dilation)
            steps[axis] *= stride
        return Layout.of(shape, steps, self.offset)

    def reshape(self, shape: Iterable[int]) -> Layout:
        sizes = tuple(shape)
        runs: list[tuple[int, int]] = []  # Evenly spaced runs of elements, innermost last.
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        if math.prod(sizes) != self.size:
            raise NeedsCopy
        strides: list[int] = []
        left, stride = 1, 0
        for size in reversed(sizes):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if (rest := quotient(left, size)) is None:
                raise NeedsCopy
            strides.append(stride)
            left, stride = rest, stride * size
        return Layout.of(sizes, reversed(strides), self.offset)


def inverse(perm: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
