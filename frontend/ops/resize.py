"""Resize and Upsample, one axis at a time, from tables of positions and weights.

At fixed sizes the tables fold into constants. Otherwise the program computes them.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeGuard

import numpy as np

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, constant, iota, require_table, tabulating, where
from ...dialects.traversal import slice_of
from ...support import dims
from ...support.assumptions import typical
from ...support.dims import is_static, same
from ...support.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType, highest, lowest
from ...support.errors import ModelError
from ..registry import imports
from .operands import aligned, distinct_axes, read_size, read_sizes, require_choice

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: f.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: f.floor(x + 0.5),
    "floor": f.floor,
    "ceil": f.ceil,
}
NO, ZERO, ONE = constant(False), constant(0.0), constant(1.0)


def real(number: float) -> Tensor:
    return constant(number, FLOAT64)


def cubic_near(distance: Any, a: float) -> Any:
    """Keys's cubic kernel at distances from 0 to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys's cubic kernel at distances from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


def repeat_each(x: Tensor, axis: int, times: int) -> Tensor:
    """NumPy's `repeat`, as views."""
    if same(times, 1):
        return x
    copies = x.unsqueeze(axis + 1)
    copies = copies.broadcast(with_size(copies.shape, axis + 1, times))
    return copies.reshape(with_size(x.shape, axis, x.shape[axis] * times))


@dataclass(frozen=True)
class Stretch:
    """How one axis changes. The tensors are scalars."""

    axis: int
    extent: int
    size: int
    scale: Tensor
    start: Tensor = ZERO
    end: Tensor = ONE
    stays: Tensor = NO
    """Whether run-time sizes turn out to leave it as it is."""
    length: Tensor | None = None
    """What the formulas take for the size, if that is not the size itself."""

    def sources(self, transformation: str) -> Tensor:
        """The coordinate in the input of each element of the output."""
        i = iota(self.size).cast(FLOAT64)
        return where(self.stays, i, self._transformed(i, transformation))

    def clipped(self, places: Tensor) -> Tensor:
        return f.minimum(f.maximum(places, 0), self.extent - 1).cast(INT64)

    def _transformed(self, i: Tensor, transformation: str) -> Tensor:
        last, gaps, is_long = self.extent - 1, dims.maximum(self.size - 1, 1), real(self.size) > 1
        if self.length is not None:
            is_long, gaps = self.length > 1, where(self.length > 1, self.length - 1, 1)
        centres = (i + 0.5) / self.scale - 0.5
        match transformation:
            case "half_pixel":
                return centres
            case "half_pixel_symmetric":
                return centres + (self.extent - self.size / self.scale) / 2
            case "pytorch_half_pixel":
                return where(is_long, centres, i)
            case "tf_half_pixel_for_nn":
                return centres + 0.5
            case "asymmetric":
                return i / self.scale
            case "align_corners":
                return i * last / gaps
            case "tf_crop_and_resize":
                fraction = where(is_long, i / gaps, i + 0.5)
                return (self.start + fraction * (self.end - self.start)) * last
            case _:
                raise ModelError(f'"{transformation}" is not a coordinate_transformation_mode')


@dataclass(frozen=True)
class Resampler:
    """The attributes of Resize that say how values are found."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str | None = "round_prefer_floor"
    """None rounds up on an axis that shrinks and down on others, as the first opsets do."""
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0
    literal: bool = False
    """Whether to follow the formulas on each axis whose scale is not 1, with a length that is not
    rounded down. ONNX Runtime does neither."""

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def needed(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """An axis of scale 1 is not resampled, nor is any if the whole shape stays."""
        if self.crops:
            return list(stretches)
        if self.literal:
            length = lambda x: (x.scale.cast(FLOAT32) * x.extent).cast(FLOAT64)
            return [replace(x, length=length(x)) for x in stretches if x.scale.splat != 1]
        alike = [constant(x.size).equals(x.extent) for x in stretches]
        if all(x.splat for x in alike):
            return []
        is_kept = NO if any(x.splat is False for x in alike) else reduce(operator.and_, alike)
        scaled = (x for x in stretches if x.scale.splat != 1)
        return [replace(x, stays=is_kept | x.scale.equals(1)) for x in scaled]

    def __call__(self, x: Tensor, stretches: Sequence[Stretch]) -> Tensor:
        require_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        if self.nearest_mode is not None:
            require_choice("nearest_mode", self.nearest_mode, ROUNDINGS)
        y = x
        if self.mode != "nearest" and x.dtype not in FLOATS:
            y = x.cast(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        for stretch in stretches:
            require_table(dims.maximum(stretch.size, stretch.extent))
        outside = NO
        # Axes that shrink go first, to leave less work for the others.
        for stretch in sorted(stretches, key=lambda s: typical(s.size) > typical(s.extent)):
            y = self._resample(y, stretch)
            if self.crops and (beyond := self._beyond(stretch)).splat is not False:
                outside = outside | aligned(beyond, stretch.axis, x.rank)
        if outside.splat is not False:
            y = where(outside, constant(self.extrapolation_value).cast(y.dtype), y)
        if y.dtype == x.dtype:
            return y
        bounded = f.minimum(f.maximum(f.round_even(y), lowest(x.dtype)), highest(x.dtype))
        return f.standing_for(bounded.cast(x.dtype), y)

    def _resample(self, x: Tensor, stretch: Stretch) -> Tensor:
        if times := self._copies(stretch):
            return repeat_each(x, stretch.axis, times)
        if self.mode == "nearest" or same(stretch.size, 0):
            return f.take(x, self._nearest(stretch), stretch.axis)
        taps, weights = self._blend(stretch, x.dtype)
        neighbours = f.take(x, taps, stretch.axis)
        return (neighbours * aligned(weights, stretch.axis, neighbours.rank)).sum(stretch.axis)

    def _copies(self, stretch: Stretch) -> int:
        """How often each element is repeated, if no more happens to the axis. Otherwise zero."""
        if not (times := whole_factor(stretch.size, stretch.extent)):
            return 0
        if not is_static([stretch.extent]):
            spans_axis = self.crops or self.coordinate_transformation_mode == "align_corners"
            is_whole = (times, stretch.start.splat, stretch.end.splat) == (1, 0, 1)
            if stretch.scale.splat != times or (spans_axis and not is_whole):
                return 0
            # The pattern repeats, so a first, an inner and a last element stand for all.
            stretch = replace(stretch, extent=3, size=3 * times, stays=NO)
        found = (self._nearest if self.mode == "nearest" else self._sources)(stretch).constant
        repeated = np.arange(stretch.extent).repeat(times)
        return times if found is not None and np.array_equal(found, repeated) else 0

    def _sources(self, stretch: Stretch) -> Tensor:
        with tabulating():
            return stretch.sources(self.coordinate_transformation_mode)

    def _beyond(self, stretch: Stretch) -> Tensor:
        if (stretch.start.splat, stretch.end.splat) == (0, 1):
            return NO
        with tabulating():
            at = self._sources(stretch).cast(FLOAT32)
            return (at < 0) | (at > stretch.extent - 1)

    def _nearest(self, stretch: Stretch) -> Tensor:
        with tabulating():
            # A scale has only float32's precision, so any finer distance from a tie is noise.
            at = (self._sources(stretch) + 0.5).cast(FLOAT32).cast(FLOAT64) - 0.5
            if self.nearest_mode is None:
                return stretch.clipped(where(stretch.scale < 1, f.ceil(at), f.floor(at)))
            return stretch.clipped(ROUNDINGS[self.nearest_mode](at))

    def _blend(self, stretch: Stretch, dtype: DType) -> tuple[Tensor, Tensor]:
        """The places and the weights [taps, size] that make up each element of the output."""
        squeeze = f.minimum(stretch.scale, 1) if self.antialias else ONE
        reach = read_size(f.ceil((1 if self.mode == "linear" else 2) / squeeze).cast(INT64))
        require_table(2 * reach * stretch.size)
        with tabulating():
            sources, a = self._sources(stretch), self.cubic_coeff_a
            taps = f.floor(sources) + (iota(2 * reach).cast(FLOAT64) + (1 - reach))[:, None]
            distance = abs(taps - sources) * where(stretch.stays, 1, squeeze)
            if self.mode == "linear":
                weights = f.maximum(1 - distance, 0)
            else:
                far = where(distance < 2, cubic_far(distance, a), 0)
                weights = where(distance <= 1, cubic_near(distance, a), far)
            if self.exclude_outside:
                weights = where((taps >= 0) & (taps < stretch.extent), weights, 0)
            total = weights.sum(0)
            return stretch.clipped(taps), (weights / where(total.equals(0), 1, total)).cast(dtype)


def whole_factor(size: int, extent: int) -> int:
    """`size / extent`, if that is one whole number at all run-time sizes. Otherwise zero."""
    times = dims.quotient(size, extent)
    return times if times is not None and is_static([times]) else 0


def scaled_size(extent: int, scale: Tensor) -> int:
    """The product is rounded to float32 and then down. Only one that is exact has a formula."""
    if (factor := scale.splat) is not None:
        if not factor > 0:
            raise ModelError(f"scales must be positive, not {factor}")
        above, below = factor.as_integer_ratio()
        if factor == 1 or (below <= 64 and extent * above <= 1 << 24):
            return extent * above // below
    return read_size((constant(extent, FLOAT32) * scale.cast(FLOAT32)).cast(INT64))


def scale_between(extent: int, size: int) -> Tensor:
    if times := whole_factor(size, extent):
        return real(times)
    return where(real(size * extent) > 0, real(size) / extent, 1)


def is_given(values: Tensor | None, name: str, count: int) -> TypeGuard[Tensor]:
    """An input may be omitted, or be empty instead."""
    if values is not None and values.size not in (0, count):
        raise ModelError(f"{name} must have {count} elements, not {values.size}")
    return values is not None and values.size > 0


def scalars(values: Tensor) -> list[Tensor]:
    """The elements. The program is tied to those that do not follow from run-time sizes."""
    if values.constant is None:
        if isinstance(op := values.value.owner, graph.ConcatOp) and values.rank == 1:
            return [x for part in op.inputs for x in scalars(Tensor(part))]
        if any(isinstance(op, graph.SizesOp) for op in slice_of([values.value])):
            flat = f.stop_gradient(values).cast(FLOAT64).reshape([values.size])
            return [flat[index] for index in range(values.size)]
    return list(map(real, values.known().flat))


@imports("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **method: Any,
) -> Tensor:
    policy, resampler = keep_aspect_ratio_policy, Resampler(**method)
    require_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    axes = distinct_axes(x, axes or None)
    extents, count = [x.shape[axis] for axis in axes], len(axes)
    if is_given(scales, "scales", count) == is_given(sizes, "sizes", count):
        raise ModelError("it needs either scales or sizes, and not both")
    if is_given(scales, "scales", count):
        factors = scalars(scales)
        targets = list(map(scaled_size, extents, factors))
    else:
        targets = read_sizes(sizes)
        if any(size < 0 for size in targets):
            raise ModelError(f"sizes {targets} must not be negative")
        for index, axis in enumerate(axes):
            # A batch and channels nearly always stay, so that is worth a guard.
            if axis < 2 < x.rank - 1 and targets[index] == extents[index]:
                targets[index] = extents[index]
        factors = list(map(scale_between, extents, targets))
        if policy != "stretch":
            factors = [reduce(f.minimum if policy == "not_larger" else f.maximum, factors)] * count
            targets = [read_size((n * factors[0] + 0.5).cast(INT64)) for n in extents]
    box = [ZERO] * count + [ONE] * count
    if resampler.crops and is_given(roi, "roi", 2 * count):
        box = scalars(roi)
    stretches = list(map(Stretch, axes, extents, targets, factors, box, box[count:]))
    return resampler(x, resampler.needed(stretches))


@imports("Resize", since=10)
@imports("Upsample", since=9)
def resize_from_corner(
    x: Tensor, scales: Tensor, *, mode: str = "nearest", literal: bool = False
) -> Tensor:
    resampler = Resampler(mode.replace("bilinear", "linear"), "asymmetric", None, literal=literal)
    factors = scalars(scales) if is_given(scales, "scales", x.rank) else []
    sizes = map(scaled_size, x.shape, factors)
    for stretch in resampler.needed(list(map(Stretch, range(x.rank), x.shape, sizes, factors))):
        x = resampler(x, [stretch])
    return x


@imports("Upsample", since=7)
def upsample(x: Tensor, *, scales: Sequence[float], **method: Any) -> Tensor:
    return resize_from_corner(x, constant(scales), **method)


@imports("Upsample")
def upsample_image(x: Tensor, *, height_scale: float, width_scale: float, **method: Any) -> Tensor:
    return upsample(x, scales=[1, 1, height_scale, width_scale], **method)
