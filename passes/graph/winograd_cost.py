"""Estimates whether Winograd's algorithm beats a direct convolution, and with which patch size.

The algorithm computes the output in square patches of 2 or 4 pixels a side.
"""

import math

from ...dialects import graph
from ...dialects.attributes import info_of
from ...support.assumptions import typical
from ...support.dims import is_static
from ...support.dtypes import FLOAT32, Shape
from ...support.layout import ceil_div
from ...support.winograd import POINTS, TAPS

FEWEST_PRODUCTS = 1 << 24
FEWEST_CHANNELS = 16
FEWEST_ROWS = 24
"""A weight that serves fewer rows than this costs more to fetch than to multiply by."""
TRANSFORM_COST = 10
"""What transforming one value costs, in products."""
FACTOR_COST = 64
"""The same for each factor that a step makes of a filter's taps, or turns back into them."""


def best_patch(op: graph.ConvolutionOp, is_prepared: bool = True, speed: int = 1) -> int:
    """The side of the output patch that is expected to be fastest, or 0 for the direct form.

    `speed` is that of the direct form's products, against those of float32.
    """
    *taps, _, inputs, outputs = info_of(op.rhs).shape
    return _cheapest(op, tuple(taps), op.info.shape[:-2], inputs, outputs, is_prepared, speed)


def best_gradient_patch(op: graph.ConvolutionOp, speed: int = 1) -> int:
    """The same for a filter's gradient, which is a convolution of the images with the result's."""
    (inputs, *taps, _, outputs), (*sides, _, images, _) = op.info.shape, info_of(op.rhs).shape
    return _cheapest(op, tuple(taps), (images, *sides), inputs, outputs, False, speed)


def _cheapest(
    op: graph.ConvolutionOp,
    taps: Shape,
    pixels: Shape,
    inputs: int,
    outputs: int,
    is_prepared: bool,
    speed: int,
) -> int:
    """`is_prepared` says that the filters are transformed before the step, not within it."""
    steps = {*op.strides.data, *op.dilations.data, *op.spread.data, op.info.shape[-2]}
    if taps != (TAPS, TAPS) or steps != {1} or op.info.dtype != FLOAT32:
        return 0
    if op.partials.data == "half" or not is_static([inputs, outputs]):
        return 0
    pixels = tuple(map(typical, pixels))
    direct = math.prod(pixels) * inputs * outputs * TAPS**2
    if min(inputs, outputs) < FEWEST_CHANNELS or direct < FEWEST_PRODUCTS:
        return 0

    def cost(side: int) -> float:
        if not side:
            return 0.75 * TAPS**2 * max(math.prod(pixels), FEWEST_ROWS) / speed
        patches = patch_count(pixels, side)
        transforms = patches * TRANSFORM_COST * (1 / inputs + 1 / outputs)
        factors = 0 if is_prepared else FACTOR_COST
        return (side + 2) ** 2 * (max(patches, FEWEST_ROWS) + transforms + factors)

    return min((0, *POINTS), key=cost)


def patch_count(pixels: Shape, side: int) -> int:
    """How many output patches cover [N, H, W]."""
    return pixels[0] * math.prod(ceil_div(size, side) for size in pixels[1:])
