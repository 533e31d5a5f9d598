"""Gives large 3x3 convolutions to Winograd's algorithm, which saves up to 3/4 of the products."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph, pipeline, scope
from ...dialects.attributes import tensor_type
from ...dialects.syntax import Op
from ...dialects.tensor import Tensor, constant, contract
from ...support.assumptions import typical
from ...support.dtypes import FLOAT32, Shape, TensorInfo
from ...support.layout import ceil_div, round_up
from ...support.winograd import TAPS, filter_transform
from ..contracts import IN_WORDS, NO_CONVOLUTIONS
from ..graph.convolutions import convolution
from ..graph.simplify import merge_transposes, pad_before_transpose
from ..graph.winograd_cost import best_gradient_patch, best_patch, patch_count
from ..parts import panel_parts
from ..rewriting import apply_patterns, find, replace_each, tensors, tidy
from ..targeted import TargetedPass, group_size
from .prepare import invariants, panels


def _padded(images: Tensor, before: Shape, sides: Shape) -> Tensor:
    """[N, H, W, 1, C] as [N, *sides, C]."""
    sizes = zip(sides, images.shape[1:3], before, strict=True)
    after = [size - have - low for size, have, low in sizes]
    return f.pad(images, (0, *before, 0, 0), (0, *after, 0, 0)).squeeze(3)


def _filter_transform(side: int) -> Tensor:
    return constant(np.kron(*[filter_transform(side)] * 2), FLOAT32)


def _emit(kind: type[Op], operands: list[Tensor], shape: Shape, side: int) -> Tensor:
    type = tensor_type(TensorInfo(FLOAT32, shape))
    return Tensor(scope.emit(kind, [x.value for x in operands], [type], side=side).results[0])


class Winograd(TargetedPass):
    """Lowers the convolutions that `decompose` has left whole."""

    name = "winograd"
    accepts, leaves = IN_WORDS, NO_CONVOLUTIONS

    def rewrite(self, op: ModuleOp) -> None:
        if not find(op, graph.ConvolutionOp):
            return
        unchanging = invariants(op)
        replace_each(op, graph.ConvolutionOp, lambda x: self._cheapest(x, x.rhs in unchanging))
        # So that a convolution and its gradient share their padded images.
        apply_patterns(op, [merge_transposes, pad_before_transpose])
        tidy(op)

    def _cheapest(self, op: graph.ConvolutionOp, is_prepared: bool) -> Tensor:
        if side := best_patch(op, is_prepared):
            return self._lowered(op, side)
        if side := best_gradient_patch(op):
            return self._gradient(op, side)
        return convolution(op)

    def _lowered(self, op: graph.ConvolutionOp, side: int) -> Tensor:
        (images, filters), shape = tensors(op.operands), op.info.shape
        padded = _padded(images, op.before.data, pipeline.input_sides(shape[1:3], side))
        inputs, outputs = filters.shape[-2:]
        taps = filters.reshape((TAPS**2, inputs, outputs))
        factors = contract("tk,kco->tco", _filter_transform(side), taps)
        packed = panels(factors, self.machine.panel(outputs, FLOAT32), 0)
        result = _emit(pipeline.WinogradOp, [padded, packed], (*shape[:3], outputs), side)
        return result.reshape(shape)

    def _gradient(self, op: graph.ConvolutionOp, side: int) -> Tensor:
        images, dy = Tensor(op.lhs).swap_axes(0, -1), Tensor(op.rhs).move_axis(-2, 0)
        inputs, outputs, sides = images.shape[-1], dy.shape[-1], dy.shape[1:3]
        operands = [
            _padded(images, op.before.data, pipeline.input_sides(sides, side)),
            _padded(dy, (0, 0), tuple(round_up(size, side) for size in sides)),
        ]
        panel, tiles = self.machine.panel(outputs, FLOAT32), group_size(op, self.tiles)
        count = ceil_div(outputs, panel)
        # The rows are padded so that all register blocks are of one height.
        rows = round_up(inputs, ceil_div(inputs, self.machine.register_rows(panel, FLOAT32)))
        # Tiles share the panels where they can. Otherwise each makes a partial sum of its own.
        parts = min(tiles // panel_parts(count, tiles), typical(patch_count(dy.shape[:3], side)))
        shape = parts, count, (side + 2) ** 2, rows, panel
        factors = _emit(pipeline.WinogradGradientOp, operands, shape, side)[:, :, :, :inputs]
        spread = _filter_transform(side).broadcast((parts, (side + 2) ** 2, TAPS**2))
        taps = contract("rtk,rptcw->ckpw", spread, factors).reshape((inputs, TAPS**2, -1))
        return taps[..., :outputs].reshape(op.info.shape)
