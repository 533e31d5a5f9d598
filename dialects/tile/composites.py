"""The kernels of the two algorithms that a contraction with an epilogue cannot express.

Winograd's algorithm computes a *patch* of `side` by `side` output pixels at a time, from products
at `(side + 2) ** 2` *points*.
"""

import math
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from ...support.dims import is_static, maximum
from ...support.dtypes import FLOAT32, TensorInfo
from ...support.layout import ceil_div, round_up
from .. import graph
from ..attributes import Elements, Flag
from ..syntax import NO, require
from . import schedules
from .bodies import require_side
from .kernels import KernelOp, ProductKernelOp, require_multiple, uneven


class WinogradKernelOp(KernelOp):
    """Its first view is the padded images, [N, H, W, C]."""

    PIXELS: ClassVar[int]
    PANELS: ClassVar[int]
    """The numbers of the views with the output's pixels, and with the transformed filters."""
    side = prop_def(IntAttr)
    schedule_attr = opt_prop_def(schedules.WinogradScheduleAttr, prop_name="schedule")
    schedule = schedules.fields_of("schedule", schedules.WinogradSchedule)

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of images, and of patches down and across each."""
        images, *sides, _ = self.layouts[self.PIXELS].shape
        return images, *(ceil_div(size, self.side.data) for size in sides)

    @property
    def flops(self) -> int:
        """Counts the products that it makes, not those of the direct form."""
        outputs, channels = math.prod(self.layouts[self.PIXELS].shape), self.layouts[0].shape[-1]
        return 2 * outputs * channels * (self.side.data + 2) ** 2 // self.side.data**2

    @property
    def pitches(self) -> tuple[int, int]:
        """The distance in scratch from one patch to the next: for its inputs, and its outputs."""
        *_, channels, panel = self.layouts[self.PANELS].shape
        return channels, panel

    @property
    def planes(self) -> tuple[int, ...]:
        """The distance in scratch from one point to the next: for the inputs, and the outputs."""
        return tuple(uneven(self.schedule.patch_block * pitch) for pitch in self.pitches)

    @property
    def scratch_bytes(self) -> int:
        return FLOAT32.itemsize * (self.side.data + 2) ** 2 * sum(self.planes)

    def verify_patches(self) -> None:
        images, outputs, filters = (self.layouts[i] for i in (0, self.PIXELS, self.PANELS))
        require_side(side := self.side.data)
        require(images.dtype == self.layouts[1].dtype == FLOAT32, "the factors are float32")
        require(len(images.shape) == len(outputs.shape) == 4, "images have four axes")
        padded = outputs.shape[0], *(round_up(size, side) + 2 for size in outputs.shape[1:3])
        require(images.shape[:3] == padded, f"the images must be padded to {list(padded)}")
        panels, points, _, panel = filters.shape[-4:]
        fit = (panels, points) == (ceil_div(outputs.shape[3], panel), (side + 2) ** 2)
        require(fit and filters.strides[-1] == 1, "the panels do not fit the output")
        if self.schedule_attr:
            schedule = self.schedule
            require_multiple("the panels' width", panel, "lanes", schedule.lanes)
            require_multiple("the number of panels", panels, "column_parts", schedule.column_parts)


@irdl_op_definition
class WinogradOp(WinogradKernelOp, ProductKernelOp):
    """The kernel of `pipeline.winograd`. Views after the first two have the result's shape."""

    name = "tile.winograd"
    PIXELS: ClassVar[int] = 2
    PANELS: ClassVar[int] = 1

    @property
    def scratch_bytes(self) -> int:
        pixels = (self.side.data + 2) ** 2 * self.pitches[1]  # Room for one patch's results.
        return super().scratch_bytes + FLOAT32.itemsize * pixels

    def verify_views(self) -> None:
        require(len(self.views) >= 3, "it takes images, filters and a result")
        images, filters, *others = (x.shape for x in self.layouts)
        require(len(set(others)) == 1, "views differ in shape")
        require(
            len(filters) == 4 and filters[2:3] == images[3:], "the filters' channels do not fit"
        )
        self.verify_patches()
        super().verify_views()

    def verify_schedule(self) -> None:
        super().verify_schedule()
        require_multiple("patch_block", self.schedule.patch_block, "rows", self.schedule.rows)


@irdl_op_definition
class WinogradGradientOp(WinogradKernelOp):
    """The kernel of `pipeline.winograd_gradient`. The rows of its register blocks are channels."""

    name = "tile.winograd_gradient"
    PIXELS: ClassVar[int] = 1
    PANELS: ClassVar[int] = 2

    @property
    def written(self) -> set[int]:
        return {2}

    @property
    def pitches(self) -> tuple[int, int]:
        """The micro-kernel steps from patch to patch here, so those must not share cache sets."""
        channels, panel = super().pitches
        return uneven(channels), panel

    def verify_views(self) -> None:
        require(len(self.views) == 3, "it takes images, a gradient and a result")
        images, gradient, result = self.layouts
        require(
            len(result.shape) == 5 and result.dtype == FLOAT32, "the sums are float32, of rank 5"
        )
        self.verify_patches()
        for size in gradient.shape[1:3]:
            require_multiple("a side of the gradient", size, "side", self.side.data)
        parts, _, _, rows, panel = result.shape
        require(rows >= images.shape[3], "the sums need a row for each channel")
        require(result.strides[2:4] == (rows * panel, panel), "the sums of a panel have no gaps")
        is_filled = not is_static(self.grid) or parts <= math.prod(self.grid)
        require(is_filled, "each part needs at least one patch")

    def verify_schedule(self) -> None:
        parts, _, _, rows, _ = self.layouts[2].shape
        require_multiple("the number of channels", rows, "rows", self.schedule.rows)
        require(self.schedule.patch_parts == parts, f"patch_parts must be the result's {parts}")


@irdl_op_definition
class AttentionOp(KernelOp):
    """The kernel of `graph.attention`, on q, k, v, the bias if `biased`, and the result.

    If `backward`, the result's gradient takes its place, and those of q, k and v follow.
    """

    name = "tile.attention"
    scale = prop_def(Elements)
    biased = prop_def(Flag, default_value=NO)
    guarded = prop_def(Flag, default_value=NO)
    mixed = prop_def(Flag, default_value=NO)
    backward = prop_def(Flag, default_value=NO)
    schedule_attr = opt_prop_def(schedules.AttentionScheduleAttr, prop_name="schedule")
    schedule = schedules.fields_of("schedule", schedules.AttentionSchedule)

    @property
    def written(self) -> set[int]:
        return set(range(len(self.views))[-3 if self.backward.data else -1 :])

    @property
    def sizes(self) -> tuple[int, ...]:
        """The numbers of queries and of their features, and of keys and of the values' features."""
        return self.layouts[0].shape[-2:] + self.layouts[2].shape[-2:]

    @property
    def flops(self) -> int:
        """As if no key were masked."""
        _, d, n, e = self.sizes
        return 2 * self.points // d * n * (3 * d + 2 * e if self.backward.data else d + e)

    @property
    def pitches(self) -> tuple[int, int]:
        """The distance in scratch between rows of scores, and between rows of features."""
        (_, d, _, e), schedule = self.sizes, self.schedule
        features = max(round_up(d, schedule.query_columns), round_up(e, schedule.value_columns))
        return uneven(schedule.key_capacity + schedule.rows), features

    def regions_of_scratch(self) -> dict[str, int]:
        """The size of each in floats."""
        (_, d, n, e), schedule = self.sizes, self.schedule
        scores, rows = (schedule.query_block * pitch for pitch in self.pitches)
        keys = round_up(n, schedule.score_columns)
        sizes = {"keys_t": d * keys, "weights": scores, "rows": rows, "sums": rows}
        sizes["factors"] = schedule.query_block
        if schedule.in_words:
            sizes["words"] = maximum(scores, rows)
        if self.backward.data:
            totals = (n + schedule.rows) * self.pitches[1]
            sizes |= {"values_t": e * keys, "keys": n * round_up(d, schedule.query_columns)}
            sizes |= {"d_scores": scores, "queries": rows, "gradients": rows}
            sizes |= {"key_sums": totals, "value_sums": totals}
        else:
            sizes["values"] = n * round_up(e, schedule.value_columns)
        return {name: uneven(size) for name, size in sizes.items()}

    @property
    def scratch_bytes(self) -> int:
        return FLOAT32.itemsize * sum(self.regions_of_scratch().values())

    def verify_views(self) -> None:
        infos, inputs = [TensorInfo(x.dtype, x.shape) for x in self.layouts], 3 + self.biased.data
        count = inputs + (4 if self.backward.data else 1)
        require(len(infos) == count, f"it takes {count} views, not {len(infos)}")
        require(self.scale.data.elements.size == 1, "the scale is one number")
        result = graph.AttentionOp.infer(*infos[:inputs], scale=self.scale.data)
        require(infos[inputs] == result, f"view {inputs} must be {result}")
        require(infos[inputs + 1 :] in ([], infos[:3]), "the gradients must be like q, k and v")

    def verify_schedule(self) -> None:
        schedule = self.schedule
        widths = {name: x for name, x in schedule._asdict().items() if name.endswith("columns")}
        for name, width in widths.items():
            require_multiple(name, width, "lanes", schedule.lanes)
        require_multiple("query_block", schedule.query_block, "rows", schedule.rows)
        require(schedule.tail_columns <= schedule.score_columns, "tail_columns is too wide")
        require(schedule.panel_block >= max(widths.values()), "panel_block is less than a row")
        is_in_rows = all(x.strides[-1] == 1 for x in self.layouts[1:3]) and not self.backward.data
        require(is_in_rows or not schedule.few_queries, "few_queries needs adjacent features")
        is_paired = self.mixed.data and not any(features % 2 for features in self.sizes[1::2])
        require(is_paired or not schedule.in_words, "in_words needs `mixed`, and even features")
        keys = round_up(self.sizes[2], schedule.score_columns)
        require(schedule.key_capacity >= keys, f"key_capacity must be at least {keys}")
