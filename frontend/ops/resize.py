"""Resize and Upsample, one axis at a time, from index and weight tables made at compile time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...dialects.functions import maximum, minimum, round_even, standing_for, take
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, constant, require_table, where
from ...support.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, highest, lowest
from ...support.errors import ModelError
from ..registry import imports
from .operands import aligned, distinct_axes, require_choice

Array = np.ndarray

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic_near(distance: Any, a: float) -> Any:
    """Keys's cubic kernel at distances from 0 to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys's cubic kernel at distances from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


def repeat_each(x: Tensor, axis: int, times: int) -> Tensor:
    """NumPy's `repeat`, as views."""
    if times == 1:
        return x
    copies = x.unsqueeze(axis + 1)
    copies = copies.broadcast(with_size(copies.shape, axis + 1, times))
    return copies.reshape(with_size(x.shape, axis, x.shape[axis] * times))


@dataclass(frozen=True)
class Stretch:
    """How one axis changes."""

    axis: int
    extent: int
    size: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def sources(self, transformation: str) -> Array:
        """The coordinate in the input of each element of the output."""
        i, last = np.arange(self.size, dtype=np.float64), self.extent - 1
        centres = (i + 0.5) / self.scale - 0.5
        match transformation:
            case "half_pixel":
                return centres
            case "half_pixel_symmetric":
                return centres + (self.extent - self.size / self.scale) / 2
            case "pytorch_half_pixel":
                return centres if self.size > 1 else i
            case "tf_half_pixel_for_nn":
                return centres + 0.5
            case "asymmetric":
                return i / self.scale
            case "align_corners":
                return i * last / max(self.size - 1, 1)
            case "tf_crop_and_resize":
                fraction = i / (self.size - 1) if self.size > 1 else i + 0.5
                return (self.start + fraction * (self.end - self.start)) * last
            case _:
                raise ModelError(f'"{transformation}" is not a coordinate_transformation_mode')


@dataclass(frozen=True)
class Resampler:
    """The attributes of Resize that say how values are found."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0
    literal: bool = False
    """Whether to follow the formulas even where ONNX Runtime leaves values as they are."""

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def needed(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """An axis of scale 1 is not resampled, nor is any if the whole shape stays."""
        if self.literal or self.crops:
            return list(stretches)
        is_kept = all(stretch.size == stretch.extent for stretch in stretches)
        return [] if is_kept else [stretch for stretch in stretches if stretch.scale != 1]

    def __call__(self, x: Tensor, stretches: Sequence[Stretch]) -> Tensor:
        require_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        require_choice("nearest_mode", self.nearest_mode, ROUNDINGS)
        y = x
        if self.mode != "nearest" and x.dtype not in FLOATS:
            y = x.cast(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        for stretch in stretches:
            require_table(max(stretch.size, stretch.extent))
        outside = constant(False)
        # Axes that shrink go first, to leave less work for the others.
        for stretch in sorted(stretches, key=lambda stretch: stretch.size > stretch.extent):
            axis, sources = stretch.axis, stretch.sources(self.coordinate_transformation_mode)
            if np.array_equal(sources, np.arange(stretch.extent)):
                continue
            resample = self._pick if self.mode == "nearest" or not stretch.size else self._blend
            y = resample(y, stretch, sources)
            if self.crops:
                at = sources.astype(np.float32)
                beyond = constant((at < 0) | (at > stretch.extent - 1))
                outside = outside | aligned(beyond, axis, x.rank)
        if outside.splat is not False:
            y = where(outside, constant(self.extrapolation_value).cast(y.dtype), y)
        if y.dtype == x.dtype:
            return y
        bounded = minimum(maximum(round_even(y), lowest(x.dtype)), highest(x.dtype))
        return standing_for(bounded.cast(x.dtype), y)

    def _pick(self, x: Tensor, stretch: Stretch, sources: Array) -> Tensor:
        # A scale has only float32's precision, so any finer distance from a tie is noise.
        settled = (sources + 0.5).astype(np.float32).astype(np.float64) - 0.5
        nearest = ROUNDINGS[self.nearest_mode](settled).clip(0, stretch.extent - 1)
        times = stretch.size // max(stretch.extent, 1)
        if np.array_equal(nearest, np.arange(stretch.extent).repeat(times)):
            return repeat_each(x, stretch.axis, times)
        return take(x, constant(nearest, INT64), stretch.axis)

    def _blend(self, x: Tensor, stretch: Stretch, sources: Array) -> Tensor:
        squeeze = min(stretch.scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        require_table(2 * reach * stretch.size)
        taps = np.floor(sources) + np.arange(1 - reach, 1 + reach)[:, None]
        distance, a = abs(taps - sources) * squeeze, self.cubic_coeff_a
        if self.mode == "linear":
            weights = np.maximum(1 - distance, 0)
        else:
            curves = [cubic_near(distance, a), cubic_far(distance, a)]
            weights = np.select([distance <= 1, distance < 2], curves)
        inside = taps.clip(0, stretch.extent - 1)
        if self.exclude_outside:
            weights = weights * (taps == inside)
        total = weights.sum(0)
        weights = constant(weights / np.where(total == 0, 1, total), x.dtype)
        neighbours = take(x, constant(inside, INT64), stretch.axis)
        return (neighbours * aligned(weights, stretch.axis, neighbours.rank)).sum(stretch.axis)


def scaled_size(extent: int, scale: float) -> int:
    if not scale > 0:
        raise ModelError(f"scales must be positive, not {scale}")
    return int(np.float32(extent) * np.float32(scale))


def listed(name: str, values: Tensor | None, count: int) -> list[Any]:
    """The elements of an input that may be omitted or empty."""
    if values is None or not values.size:
        return []
    if values.size != count:
        raise ModelError(f"{name} must have {count} elements, not {values.size}")
    return values.known().reshape(-1).tolist()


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
    factors, targets = listed("scales", scales, count), listed("sizes", sizes, count)
    if bool(factors) == bool(targets):
        raise ModelError("it needs either scales or sizes, and not both")
    if factors:
        targets = list(map(scaled_size, extents, factors))
    elif min(targets) < 0:
        raise ModelError(f"sizes {targets} must not be negative")
    else:
        factors = [m / n if m and n else 1 for m, n in zip(targets, extents, strict=True)]
        if policy != "stretch":
            factors = [min(factors) if policy == "not_larger" else max(factors)] * count
            targets = [int(extent * factors[0] + 0.5) for extent in extents]
    box = listed("roi", roi if resampler.crops else None, 2 * count) or [0] * count + [1] * count
    stretches = list(map(Stretch, axes, extents, targets, factors, box, box[count:]))
    return resampler(x, resampler.needed(stretches))


@imports("Resize", since=10)
@imports("Upsample", since=9)
def resize_from_corner(
    x: Tensor, scales: Tensor, *, mode: str = "nearest", literal: bool = False
) -> Tensor:
    resampler = Resampler(mode.replace("bilinear", "linear"), "asymmetric", literal=literal)
    factors = listed("scales", scales, x.rank)
    sizes = map(scaled_size, x.shape, factors)
    for stretch in resampler.needed(list(map(Stretch, range(x.rank), x.shape, sizes, factors))):
        x = replace(resampler, nearest_mode="ceil" if stretch.scale < 1 else "floor")(x, [stretch])
    return x


@imports("Upsample", since=7)
def upsample(x: Tensor, *, scales: Sequence[float], **method: Any) -> Tensor:
    return resize_from_corner(x, constant(scales), **method)


@imports("Upsample")
def upsample_image(x: Tensor, *, height_scale: float, width_scale: float, **method: Any) -> Tensor:
    return upsample(x, scales=[1, 1, height_scale, width_scale], **method)
