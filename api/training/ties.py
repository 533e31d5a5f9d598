"""What a step does for a parameter that the file stores more than once."""

import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, full
from ...frontend.parameters import Tie
from ...support.dtypes import Shape


def _transposed(x: Tensor) -> Tensor:
    return x.transpose(range(x.rank)[::-1])


def copy_of(source: Tensor, tie: Tie, shape: Shape) -> Tensor:
    if not tie.rows:
        return (_transposed(source) if tie.is_transposed else source).reshape(shape)
    rows = f.take(source, constant(tie.rows), 0)
    return rows.reshape(tie.with_rows_last(shape)).move_axis(-1, tie.axis)


def source_gradient(g: Tensor, tie: Tie, shape: Shape) -> Tensor:
    """What the gradient of a copy adds to that of its source, which has this shape."""
    if not tie.rows:
        return _transposed(g.reshape(shape[::-1])) if tie.is_transposed else g.reshape(shape)
    rows = g.move_axis(tie.axis, -1).reshape((len(tie.rows), -1))
    return f.scatter(full(shape, 0, g.dtype), constant(np.c_[[*tie.rows]]), rows, 0, "add")
