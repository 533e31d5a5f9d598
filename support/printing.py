"""The host function that prints a tensor for a running program."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import FLOATS

AUTOMATIC, FIXED, SCIENTIFIC = range(3)


def _float_format(array: np.ndarray, digits: int, style: int) -> Callable[[Any], str]:
    """One format for all elements, in which the largest shows `digits` digits."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    least, most = (sizes.min(), sizes.max()) if sizes.size else (1, 1)
    if style == SCIENTIFIC or (style == AUTOMATIC and (most >= 1e8 or least < 1e-4)):
        return f"{{:.{max(digits - 1, 0)}e}}".format
    return f"{{:.{max(digits - len(str(int(most))), 0)}f}}".format


def format_tensor(array: np.ndarray, settings: dict[str, Any]) -> str:
    """`settings` has the attributes of a PrintTensor node."""
    if array.dtype in FLOATS:
        array = array.astype(np.float64)
    digits, style = settings.get("digits", 8), settings.get("floatFormat", AUTOMATIC)
    mark = lambda name, default: chr(settings.get(name, ord(default)))
    text = np.array2string(
        array,
        max_line_width=settings.get("maxLineWidth", 75) or sys.maxsize,
        threshold=settings.get("summariseThreshold", 1000) or sys.maxsize,
        edgeitems=settings.get("edgeItems", 3),
        separator=mark("separator", " "),
        formatter={"float_kind": _float_format(array.astype(np.float64), digits, style)},
    )
    brackets = {ord("["): mark("openBracket", "["), ord("]"): mark("closeBracket", "]")}
    return f"{settings['title']}: {text.translate(brackets)}\n"


def print_tensor(argument: str, *arrays: np.ndarray) -> None:
    """Write to file descriptor 2, whatever `sys.stderr` is. `argument` is the settings as JSON."""
    for array in arrays:
        text = format_tensor(array, json.loads(argument)).encode()
        while text:
            text = text[os.write(2, text) :]
