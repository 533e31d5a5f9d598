"""Cutting a batch into micro-batches, and joining what they return."""

from collections.abc import Collection, Mapping

import numpy as np

from ..support.dtypes import FLOATS, TensorInfo
from ..support.errors import InputError
from ..support.signature import Port
from .options import Options
from .training_job import MEAN, ROWS, SAME, Cut


def cut_batch(
    inputs: Mapping[str, TensorInfo],
    ports: Mapping[str, Port],
    unbatched: Collection[str],
    options: Options,
) -> Cut:
    whole = tuple(name for name, x in inputs.items() if name in unbatched or not x.rank)
    rows = {name: x.shape[0] for name, x in inputs.items() if name not in whole}
    accumulation, replicas = options.accumulation or 1, options.replicas
    fixed = {
        name: shape[0]
        for name in rows
        if (shape := ports[name].shape) and isinstance(shape[0], int)
    }
    if options.accumulation is None and fixed:
        name, size = next(iter(fixed.items()))
        accumulation = max(rows[name] // max(size * replicas, 1), 1)
    count = accumulation * replicas
    for name, size in rows.items():
        if name in fixed and size != fixed[name] * count:
            raise InputError(
                f'input "{name}" has {size} rows, but needs {fixed[name] * count}: the model fixes '
                f"its batch size at {fixed[name]}, and the step has {count} of those"
            )
        if size % count or (size == 0 and count > 1):
            raise InputError(
                f'input "{name}" has {size} rows, which cannot be cut into {count} micro-batches '
                f"(accumulation {accumulation} times replicas {replicas})"
            )
    if count > 1 and len({size for name, size in rows.items() if name not in fixed}) > 1:
        raise unequal_rows(rows)
    return Cut(accumulation, replicas, whole)


def unequal_rows(rows: Mapping[str, int]) -> InputError:
    found = ", ".join(f'"{name}" has {size}' for name, size in rows.items())
    return InputError(
        f"the inputs differ in their number of rows: {found}; "
        "name those that are no batch in unbatched="
    )


def joined(name: str, results: Mapping[str, np.ndarray], cut: Cut) -> np.ndarray:
    """A fetched tensor: the micro-batches' rows one after another, or the mean of their scalars."""
    kind = next(prefix for prefix in (ROWS, MEAN, SAME) if prefix + name in results)
    x, leading = results[kind + name], (cut.accumulation > 1) + (cut.replicas > 1)
    if not leading:
        return x
    if kind == ROWS:
        return x.reshape(cut.count * x.shape[leading], *x.shape[leading + 1 :])
    if kind == MEAN and x.dtype in FLOATS:
        return np.asarray(x.astype(np.float64).mean(), x.dtype)
    return x.reshape(-1) if kind == MEAN else x[(0,) * leading + (...,)].copy()
