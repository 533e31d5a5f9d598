"""The kernels of the two algorithms that a contraction with an epilogue cannot express."""

from __future__ import annotations

import math

from xdsl.dialects.builtin import IntAttr
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
)

from ...support.layout import round_up
from ..attributes import Elements, Flag, Ints
from ..syntax import NO, NO_INTS, ZERO
from .buffers import ONE, strided
from .kernels import Kernel, KernelWithBody, uneven

KEY_ROOM = 512
"""Rows of scores have room for a multiple of this many keys, so that lengths share their code."""


@irdl_op_definition
class WinogradOp(KernelWithBody):
    """The kernel of `pipeline.winograd`. Views after the first two have the result's shape.

    It takes `block` output tiles at a time, in register tiles of `height` of them. The tiles of a
    group share the output tiles in `row_parts`, and the panels in `column_parts`.
    """

    name = "tile.winograd"
    side = prop_def(IntAttr)
    height = prop_def(IntAttr, default_value=ZERO)
    block = prop_def(IntAttr, default_value=ZERO)
    row_parts = prop_def(IntAttr, default_value=ONE)
    column_parts = prop_def(IntAttr, default_value=ONE)
    prefetch = prop_def(IntAttr, default_value=ZERO)

    @property
    def flops(self) -> int:
        """Of the products that it really makes."""
        _, points, channels, _ = strided(self.views[1]).shape
        return 2 * math.prod(strided(self.views[2]).shape) * points * channels // self.side.data**2

    @property
    def planes(self) -> tuple[int, int]:
        """How far apart one point's inputs are from the next one's in scratch, and its sums."""
        _, _, channels, panel = strided(self.views[1]).shape
        return uneven(self.block.data * channels), uneven(self.block.data * panel)


@irdl_op_definition
class WinogradGradientOp(Kernel):
    """The kernel of `pipeline.winograd_gradient`.

    It takes `block` output tiles at a time, and `height` channels in a register tile. The tiles of
    a group share the result's parts, and its panels in `column_parts`.
    """

    name = "tile.winograd_gradient"
    side = prop_def(IntAttr)
    height = prop_def(IntAttr, default_value=ZERO)
    block = prop_def(IntAttr, default_value=ZERO)
    column_parts = prop_def(IntAttr, default_value=ONE)

    @property
    def written(self) -> set[int]:
        return {2}

    @property
    def flops(self) -> int:
        """Of the products that it really makes."""
        side, channels = self.side.data, strided(self.views[0]).shape[-1]
        return 2 * math.prod(strided(self.views[1]).shape) * channels * (side + 2) ** 2 // side**2

    @property
    def pitch(self) -> int:
        """How far apart one output tile's inputs are from the next one's in scratch."""
        return uneven(strided(self.views[2]).shape[-2])

    @property
    def planes(self) -> tuple[int, int]:
        """How far apart one point's inputs are from the next one's, and its gradients."""
        panel = strided(self.views[2]).shape[-1]
        return uneven(self.block.data * self.pitch), uneven(self.block.data * panel)


@irdl_op_definition
class AttentionOp(Kernel):
    """The kernel of `graph.attention`, on q, k, v, the bias if `biased`, and the result.

    If `backward`, the result is its gradient instead, and those of q, k and v follow. It takes
    `block` queries at a time. `panels` has the widths of the register tiles across keys, across the
    features of keys and across those of values, and `height` is their height.
    """

    name = "tile.attention"
    scale = prop_def(Elements)
    biased = prop_def(Flag, default_value=NO)
    guarded = prop_def(Flag, default_value=NO)
    backward = prop_def(Flag, default_value=NO)
    block = prop_def(IntAttr, default_value=ZERO)
    height = prop_def(IntAttr, default_value=ZERO)
    panels = prop_def(Ints, default_value=NO_INTS)

    @property
    def written(self) -> set[int]:
        return set(range(len(self.views))[-3 if self.backward.data else -1 :])

    @property
    def flops(self) -> int:
        """As if no key were masked."""
        *queries, d = strided(self.views[0]).shape
        n, e = strided(self.views[2]).shape[-2:]
        return 2 * math.prod(queries) * n * (3 * d + 2 * e if self.backward.data else d + e)

    def _extents(self) -> list[tuple[int, int]]:
        """The number of keys, and of their and the values' features: as they are, and in panels."""
        (n, d), e = strided(self.views[1]).shape[-2:], strided(self.views[2]).shape[-1]
        return [
            (x, round_up(x, panel)) for x, panel in zip((n, d, e), self.panels.data, strict=True)
        ]

    def pitches(self) -> dict[str, int]:
        """The distance between rows in scratch: those across keys, and those across features."""
        (_, keys), (_, d), (_, e) = self._extents()
        return {"keys": uneven(round_up(keys, KEY_ROOM) + self.height.data), "sums": max(d, e)}

    def regions_of_scratch(self) -> dict[str, int]:
        """The size of each in floats."""
        (n, wide_n), (d, wide_d), (e, wide_e) = self._extents()
        block, pitch = self.block.data, self.pitches()
        scores, rows = block * pitch["keys"], block * pitch["sums"]
        sizes = {
            "keys_t": d * wide_n,
            "weights": scores,
            "rows": rows,
            "sums": rows,
            "factors": block,
        }
        if self.backward.data:
            totals = (n + self.height.data) * pitch["sums"]
            sizes |= {"values_t": e * wide_n, "keys": n * wide_d, "changes": scores}
            sizes |= {"queries": rows, "pulls": rows, "key_sums": totals, "value_sums": totals}
        else:
            sizes["values"] = n * wide_e
        return {name: uneven(size) for name, size in sizes.items()}
