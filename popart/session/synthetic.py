"""Inputs that are made up once, for runs that transfer no data."""

import numpy as np

from benday.api.extend.tensors import BOOL, FLOATS

from ..enums import SyntheticDataMode
from .stepio import Stream


def synthetic_input(mode: SyntheticDataMode, stream: Stream) -> np.ndarray:
    """Every micro-batch is the same."""
    values, (dtype, shape), random = stream.empty(), stream.info, np.random.default_rng(0)
    if mode is SyntheticDataMode.RandomNormal:
        normal = random.standard_normal(shape)
        values[...] = normal if dtype in FLOATS else np.asarray(normal).astype(np.int64)
    elif mode is SyntheticDataMode.RandomUniform and dtype in FLOATS:
        values[...] = random.uniform(-1, 1, shape) * float(np.finfo(dtype).max)
    elif mode is SyntheticDataMode.RandomUniform:
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values[...] = random.integers(low, high, shape, dtype, endpoint=True)
    return values
