"""What `benday.nn` and `Model.replace_head` share."""

import math
import zlib

import numpy as np

from ...support.arguments import require_count
from ...support.errors import InputError
from .values import Value, weight_beside


def linear_layer(
    x: Value, inputs: int, outputs: int, name: str, *, bias: bool = True, seed: int = 0
) -> Value:
    outputs = require_count("outputs", outputs)
    random, bound = np.random.default_rng([seed, zlib.crc32(name.encode())]), 1 / math.sqrt(inputs)
    draw = lambda *shape: random.uniform(-bound, bound, shape)
    y = x @ weight_beside(x, f"{name}.weight", draw(outputs, inputs)).T
    return y + weight_beside(x, f"{name}.bias", draw(outputs)) if bias else y


def features_of(x: Value, layer: str) -> int:
    if not isinstance(x, Value):
        raise InputError(f'the layer "{layer}" takes a value of a Model, not {type(x).__name__}')
    if not x.shape or not isinstance(size := x.shape[-1], int) or size < 1:
        raise InputError(f'the layer "{layer}" needs to know the size of the last axis of {x!r}')
    return size
