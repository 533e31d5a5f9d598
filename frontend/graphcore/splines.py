"""The two halves of a convolution over a graph whose kernel is a B-spline."""

from ...dialects import functions as f
from ...dialects.tensor import Tensor, full, iota
from ...support.dtypes import INT32
from ...support.errors import ModelError
from ..ops.operands import checked_indices
from .domain import imports


def _pieces(v: Tensor, degree: int) -> list[Tensor]:
    """The basis functions that are not zero, at a fraction `v` of the way between two knots."""
    u = 1 - v
    if degree == 1:
        return [u, v]
    if degree == 2:
        return [u * u / 2, u * v + 0.5, v * v / 2]
    if degree == 3:
        inner = lambda t: (t * t * (3 * t - 6) + 4) / 6
        return [u * u * u / 6, inner(v), inner(u), v * v * v / 6]
    raise ModelError(f"the degree must be 1, 2 or 3, not {degree}")


@imports("SplineBasis")
def spline_basis(
    coordinates: Tensor, kernel_size: Tensor, is_open: Tensor, *, degree: int = 1
) -> list[Tensor]:
    """For each edge, the products of a piece from each dimension, and the weight of each."""
    if coordinates.rank != 2 or not kernel_size.shape == is_open.shape == coordinates.shape[1:]:
        raise ModelError(f"it needs a kernel size and a flag for each column of {coordinates.info}")
    edges, sizes = coordinates.shape[0], kernel_size.cast(INT32)
    knots = f.stop_gradient(coordinates) * (sizes - degree * is_open.cast(INT32)).cast(
        coordinates.dtype
    )
    basis, index = full((edges, 1), 1, knots.dtype), full((edges, 1), 0, INT32)
    stride = full((), 1, INT32)
    for dimension in range(coordinates.shape[1]):
        at, size = knots[:, dimension], sizes[dimension]
        pieces = f.stack(_pieces(at - f.floor(at), degree), 1)
        places = (at.cast(INT32).unsqueeze(1) + iota(degree + 1).cast(INT32)) % size
        shape = (edges, (degree + 1) ** (dimension + 1))
        basis = (pieces.unsqueeze(2) * basis.unsqueeze(1)).reshape(shape)
        index = (places.unsqueeze(2) * stride + index.unsqueeze(1)).reshape(shape)
        stride = stride * size
    return [basis, index]


@imports("SplineWeighting")
def spline_weighting(x: Tensor, weights: Tensor, basis: Tensor, indices: Tensor) -> Tensor:
    chosen = f.take(weights, checked_indices(indices, weights.shape[0], weights), 0)
    return f.stop_gradient((basis[:, :, None, None] * x[:, None, :, None] * chosen).sum((1, 2)))
