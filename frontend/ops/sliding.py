"""The geometry that convolutions and pooling share: a window that slides over [N, C, *S]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dialects import graph
from ...dialects.functions import pad, windows
from ...dialects.tensor import Operand, Tensor, apply
from ...support import dims
from ...support.assumptions import example
from ...support.dtypes import Shape
from ...support.errors import ModelError
from .operands import aligned

Ints = Sequence[int] | None

MAX_PADDING = 1 << 28
"""The most elements in padded images, or in all their windows, if 99.9% of them are padding."""
LONG_WINDOW = 64
"""A shorter window keeps its fixed size, even if an image of run-time size may be smaller."""


def limit_padding(total: int, real: int) -> None:
    if (total := example(total)) > max(MAX_PADDING, 1000 * example(real)):
        raise ModelError(
            f"its kernel, pads, strides and dilations make {total:,} elements that are nearly all "
            f"padding, past the limit of {MAX_PADDING:,}"
        )


def spatial_axes(x: Tensor) -> Shape:
    return tuple(range(2, x.rank))


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """Values [C, ...], shaped to broadcast against `x` [N, C, ...]."""
    return aligned(values, 1, x.rank)


def per_axis(name: str, values: Ints, count: int, default: int) -> Shape:
    if values and len(values) != count:
        raise ModelError(f"{name} must have {count} entries, not {len(values)}")
    return tuple(values or (default,) * count)


@dataclass(frozen=True)
class Window:
    """Each field has one entry for each spatial axis."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape

    @classmethod
    def over(
        cls,
        extents: Sequence[int],
        kernel_shape: Sequence[int],
        *,
        strides: Ints = None,
        dilations: Ints = None,
        pads: Ints = None,
        auto_pad: str = "NOTSET",
    ) -> Window:
        """The window that ONNX attributes describe, on an image of these extents."""
        rank = len(extents)
        sides = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
        window = cls(
            per_axis("kernel_shape", kernel_shape, rank, 1),
            per_axis("strides", strides, rank, 1),
            per_axis("dilations", dilations, rank, 1),
            sides[:rank],
            sides[rank:],
        )
        if any(n < 1 for n in window.sizes + window.strides + window.dilations):
            raise ModelError("kernel sizes, strides and dilations must be positive")
        if auto_pad in ("", "NOTSET", "VALID"):
            return window
        if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
            raise ModelError(f'auto_pad "{auto_pad}" is not NOTSET, VALID or SAME_UPPER/LOWER')
        axes = zip(extents, window.strides, window.spans, strict=True)
        totals = [dims.maximum(span - 1 - (n - 1) % stride, 0) for n, stride, span in axes]
        return window.sharing(totals, auto_pad)

    @property
    def spans(self) -> Shape:
        """How far the window reaches, from its first element to its last."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.sizes, self.dilations, strict=True))

    @property
    def inner_axes(self) -> range:
        """The axes of `slide`'s result that lie within a window."""
        return range(-len(self.sizes), 0)

    def sharing(self, totals: Sequence[int], auto_pad: str) -> Window:
        """With each total padding shared between the sides. SAME_UPPER puts an odd one last."""
        less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
        return replace(self, before=before, after=after)

    def padded_extents(self, extents: Sequence[int]) -> Shape:
        return tuple(map(sum, zip(self.before, extents, self.after, strict=True)))

    def counts(self, extents: Sequence[int], *, fewest: int = 0) -> Shape:
        """How many positions the window takes along each axis."""
        padded = self.padded_extents(extents)
        axes = zip(padded, self.spans, self.strides, strict=True)
        counts = tuple((extent - span) // stride + 1 for extent, span, stride in axes)
        if any(count < fewest for count in counts):
            raise ModelError(f"a window of {list(self.spans)} does not fit in {list(padded)}")
        return counts

    def covered(self, counts: Sequence[int]) -> Shape:
        """The extents that this many positions of the window cover, less the padding."""
        axes = zip(counts, self.strides, self.spans, self.before, self.after, strict=True)
        return tuple((n - 1) * stride + span - low - high for n, stride, span, low, high in axes)

    def overhanging(self, extents: Sequence[int]) -> Window:
        """Padded for `ceil_mode`: a last window may overhang, unless it starts past the image."""
        after: list[int] = []
        axes = zip(extents, self.strides, self.spans, self.before, self.after, strict=True)
        for extent, stride, span, low, high in axes:
            # The last window starts at most this far past the image's last element.
            late = high + stride - span
            late = max(min(late, 0), late - stride)
            last = (low + extent - 1 + late) // stride * stride
            after.append(dims.maximum(last + span - low - extent, 0))
        return replace(self, after=tuple(after))

    def trimmed(self, extents: Sequence[int]) -> Window:
        """Without the last taps, if they lie past the image at every position."""

        def taps(size: int, dilation: int, low: int, extent: int) -> int:
            useful = dims.minimum(size, dims.maximum(low + extent - 1, 0) // dilation + 1)
            return useful if dims.is_static([useful]) or size > LONG_WINDOW else size

        sizes = tuple(map(taps, self.sizes, self.dilations, self.before, extents))
        shorter = replace(self, sizes=sizes)
        sides = zip(self.after, self.spans, shorter.spans, strict=True)
        return replace(shorter, after=tuple(high - old + new for high, old, new in sides))

    def require_filled(self, shape: Shape, spread: Ints = None) -> None:
        """Refuse images, with their elements `spread` apart, that would be nearly all padding."""
        steps = zip(shape[2:], spread or (1,) * len(self.sizes), strict=True)
        # What negative padding removes is made first.
        grown = replace(self, after=tuple(dims.maximum(n, 0) for n in self.after))
        padded = grown.padded_extents([dims.maximum((n - 1) * step + 1, 0) for n, step in steps])
        reach = math.prod(self.sizes) if spread else 1
        limit_padding(math.prod(shape[:2] + padded), math.prod(shape) * reach)

    def pad(self, x: Tensor, fill: Operand = 0) -> Tensor:
        return pad(x, (0, 0, *self.before), (0, 0, *self.after), fill)

    def crop(self, padded: Tensor) -> Tensor:
        before, after = ([0, 0, *(-n for n in side)] for side in (self.before, self.after))
        return pad(padded, before, after)

    def slide(self, padded: Tensor) -> Tensor:
        """[N, C, *S] as [N, C, *positions, *sizes]."""
        return windows(padded, spatial_axes(padded), self.sizes, self.strides, self.dilations)

    def overlap_add(self, patches: Tensor, shape: Shape) -> Tensor:
        """The adjoint of `slide` on a tensor of this shape."""
        return apply(
            graph.OverlapAddOp,
            patches,
            shape=shape,
            axes=tuple(range(2, len(shape))),
            sizes=self.sizes,
            strides=self.strides,
            dilations=self.dilations,
        )
