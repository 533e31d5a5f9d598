"""Gives large 3x3 convolutions to Winograd's algorithm, which saves up to 3/4 of the products."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph, pipeline, scope
from ...dialects.attributes import info_of, tensor_type
from ...dialects.tensor import Tensor, constant, contract
from ...support.dtypes import FLOAT32, TensorInfo
from ...support.layout import ceil_div, round_up
from ...support.winograd import POINTS, TAPS, filter_transform
from ..rewriting import find, replace, tensors, tidy
from ..targeted import TargetedPass
from .prepare import panels

FEWEST_PRODUCTS = 1 << 24
FEWEST_CHANNELS = 16
FEWEST_ROWS = 24
"""A weight that serves fewer rows than this costs more to fetch than to multiply by."""
TRANSFORM_COST = 10
"""What transforming one value costs, in products."""


def best_tile(op: graph.ConvolutionOp) -> int:
    """The side of the output tile that is expected to be fastest, or 0 for the direct form."""
    *taps, groups, inputs, outputs = info_of(op.rhs).shape
    steps = {*op.strides.data, *op.dilations.data, *op.spread.data, groups}
    if taps != [TAPS, TAPS] or steps != {1} or op.info.dtype != FLOAT32 or op.partials.data:
        return 0
    if min(inputs, outputs) < FEWEST_CHANNELS or op.info.size * inputs * TAPS**2 < FEWEST_PRODUCTS:
        return 0
    images, *sides = op.info.shape[:3]

    def cost(side: int) -> float:
        if not side:
            return 0.75 * TAPS**2 * max(images * math.prod(sides), FEWEST_ROWS)
        tiles = images * math.prod(ceil_div(size, side) for size in sides)
        transforms = tiles * TRANSFORM_COST * (1 / inputs + 1 / outputs)
        return (side + 2) ** 2 * (max(tiles, FEWEST_ROWS) + transforms)

    return min((0, *POINTS), key=cost)


@dataclass(frozen=True)
class Winograd(TargetedPass):
    """Lowers the convolutions that `decompose` has left whole."""

    name = "winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for convolution in (found := find(op, graph.ConvolutionOp)):
            if side := best_tile(convolution):
                with scope.before(convolution):
                    replace(convolution, [self._lowered(convolution, side).value])
        if found:
            tidy(op)

    def _lowered(self, op: graph.ConvolutionOp, side: int) -> Tensor:
        (images, filters), shape = tensors(op.operands), op.info.shape
        sizes = zip(shape[1:3], images.shape[1:3], op.before.data, strict=True)
        after = [round_up(size, side) + TAPS - 1 - have - before for size, have, before in sizes]
        padded = f.pad(images, (0, *op.before.data, 0, 0), (0, *after, 0, 0)).squeeze(3)
        inputs, outputs = filters.shape[-2:]
        both_ways = constant(np.kron(*[filter_transform(side)] * 2), FLOAT32)
        factors = contract("tk,kco->tco", both_ways, filters.reshape((TAPS**2, inputs, outputs)))
        packed = panels(factors, self.machine.panel(outputs, FLOAT32), 0)
        type = tensor_type(TensorInfo(FLOAT32, (*shape[:3], outputs)))
        result = scope.emit(
            pipeline.WinogradOp, [padded.value, packed.value], [type], side=side
        ).result
        return Tensor(result).reshape(shape)
