"""Gives large 3x3 convolutions to Winograd's algorithm, which saves up to 3/4 of the products."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph, pipeline, scope
from ...dialects.attributes import info_of, tensor_type
from ...dialects.syntax import Op
from ...dialects.tensor import Tensor, constant, contract
from ...support.dtypes import FLOAT32, Shape, TensorInfo
from ...support.layout import ceil_div, round_up
from ...support.winograd import POINTS, TAPS, filter_transform
from ..graph.convolutions import convolution
from ..graph.simplify import merge_transposes, pad_before_transpose
from ..rewriting import apply_patterns, find, replace, tensors, tidy
from ..targeted import TargetedPass
from ..tile.schedule import group_size
from .prepare import invariants, panels

FEWEST_PRODUCTS = 1 << 24
FEWEST_CHANNELS = 16
FEWEST_ROWS = 24
"""A weight that serves fewer rows than this costs more to fetch than to multiply by."""
TRANSFORM_COST = 10
"""What transforming one value costs, in products."""
FACTOR_COST = 64
"""The same for each factor that a step makes of a filter's taps, or turns back into them."""


def best_tile(op: graph.ConvolutionOp, is_prepared: bool = True) -> int:
    """The side of the output tile that is expected to be fastest, or 0 for the direct form."""
    *taps, _, inputs, outputs = info_of(op.rhs).shape
    return _cheapest(op, tuple(taps), op.info.shape[:-2], inputs, outputs, is_prepared)


def best_gradient_tile(op: graph.ConvolutionOp) -> int:
    """The same for a filter's gradient, which is a convolution of the images with the result's."""
    (inputs, *taps, _, outputs), (*sides, _, images, _) = op.info.shape, info_of(op.rhs).shape
    return _cheapest(op, tuple(taps), (images, *sides), inputs, outputs, is_prepared=False)


def _cheapest(
    op: graph.ConvolutionOp,
    taps: Shape,
    pixels: Shape,
    inputs: int,
    outputs: int,
    is_prepared: bool,
) -> int:
    """`is_prepared` says that the filters are transformed before the step, not within it."""
    steps = {*op.strides.data, *op.dilations.data, *op.spread.data, op.info.shape[-2]}
    if taps != (TAPS, TAPS) or steps != {1} or op.info.dtype != FLOAT32 or op.partials.data:
        return 0
    direct = math.prod(pixels) * inputs * outputs * TAPS**2
    if min(inputs, outputs) < FEWEST_CHANNELS or direct < FEWEST_PRODUCTS:
        return 0

    def cost(side: int) -> float:
        if not side:
            return 0.75 * TAPS**2 * max(math.prod(pixels), FEWEST_ROWS)
        tiles = _count(pixels, side)
        transforms = tiles * TRANSFORM_COST * (1 / inputs + 1 / outputs)
        factors = 0 if is_prepared else FACTOR_COST
        return (side + 2) ** 2 * (max(tiles, FEWEST_ROWS) + transforms + factors)

    return min((0, *POINTS), key=cost)


def _count(pixels: Shape, side: int) -> int:
    """Of the output tiles that cover [N, H, W]."""
    return pixels[0] * math.prod(ceil_div(size, side) for size in pixels[1:])


def _padded(images: Tensor, before: Shape, sides: Shape) -> Tensor:
    """[N, H, W, 1, C] as [N, *sides, C]."""
    sizes = zip(sides, images.shape[1:3], before, strict=True)
    after = [size - have - low for size, have, low in sizes]
    return f.pad(images, (0, *before, 0, 0), (0, *after, 0, 0)).squeeze(3)


def _reach(sides: Shape, side: int) -> Shape:
    """How many pixels the whole tiles that cover these sides read."""
    return tuple(round_up(size, side) + TAPS - 1 for size in sides)


def _to_factors(side: int) -> Tensor:
    return constant(np.kron(*[filter_transform(side)] * 2), FLOAT32)


def _emit(kind: type[Op], operands: list[Tensor], shape: Shape, side: int) -> Tensor:
    type = tensor_type(TensorInfo(FLOAT32, shape))
    return Tensor(scope.emit(kind, [x.value for x in operands], [type], side=side).results[0])


@dataclass(frozen=True)
class Winograd(TargetedPass):
    """Lowers the convolutions that `decompose` has left whole."""

    name = "winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (found := find(op, graph.ConvolutionOp)):
            return
        unchanging = invariants(op)
        for each in found:
            with scope.before(each):
                if side := best_tile(each, is_prepared=each.rhs in unchanging):
                    result = self._lowered(each, side)
                elif side := best_gradient_tile(each):
                    result = self._gradient(each, side)
                else:
                    result = convolution(each)
                replace(each, [result.value])
        # So that a convolution and its gradient share their padded images.
        apply_patterns(op, [merge_transposes, pad_before_transpose])
        tidy(op)

    def _lowered(self, op: graph.ConvolutionOp, side: int) -> Tensor:
        (images, filters), shape = tensors(op.operands), op.info.shape
        padded = _padded(images, op.before.data, _reach(shape[1:3], side))
        inputs, outputs = filters.shape[-2:]
        taps = filters.reshape((TAPS**2, inputs, outputs))
        factors = contract("tk,kco->tco", _to_factors(side), taps)
        packed = panels(factors, self.machine.panel(outputs, FLOAT32), 0)
        result = _emit(pipeline.WinogradOp, [padded, packed], (*shape[:3], outputs), side)
        return result.reshape(shape)

    def _gradient(self, op: graph.ConvolutionOp, side: int) -> Tensor:
        images, dy = Tensor(op.lhs).swap_axes(0, -1), Tensor(op.rhs).move_axis(-2, 0)
        inputs, outputs, sides = images.shape[-1], dy.shape[-1], dy.shape[1:3]
        operands = [
            _padded(images, op.before.data, _reach(sides, side)),
            _padded(dy, (0, 0), tuple(round_up(size, side) for size in sides)),
        ]
        panel, tiles = self.machine.panel(outputs, FLOAT32), group_size(op, self.tiles)
        count = ceil_div(outputs, panel)
        # The rows are padded so that all register tiles are of one height.
        rows = round_up(inputs, ceil_div(inputs, self.machine.tile_rows(panel, FLOAT32)))
        # Tiles share the panels where they can. Otherwise each makes a partial sum of its own.
        parts = min(tiles // math.gcd(tiles, count), _count(dy.shape[:3], side))
        shape = parts, count, (side + 2) ** 2, rows, panel
        factors = _emit(pipeline.WinogradGradientOp, operands, shape, side)[:, :, :, :inputs]
        spread = _to_factors(side).broadcast((parts, (side + 2) ** 2, TAPS**2))
        taps = contract("rtk,rptcw->ckpw", spread, factors).reshape((inputs, TAPS**2, -1))
        return taps[..., :outputs].reshape(op.info.shape)
