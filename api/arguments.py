"""Checks of the numbers that users pass."""

import math
import numbers

from ..support.errors import InputError


def require_count(name: str, value: object) -> int:
    """Gives a Python integer, since those of NumPy overflow."""
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def require_amount(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number that is not negative, not {value!r}")
