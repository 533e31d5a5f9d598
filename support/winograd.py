"""Winograd's F(m, 3): m outputs of a three-tap filter from m + 2 products.

Both are evaluated as polynomials at 0, at pairs of points +p and -p, and at infinity.
"""

import numpy as np

TAPS = 3
POINTS = {2: (1.0,), 4: (0.625, 1.5)}
"""The positive points for each m. Those for 4 lose two bits fewer than 1 and 2 would."""


def vanishing(points: tuple[float, ...]) -> list[float]:
    """The product of x^2 - p^2 over the points, as coefficients of x^2 from the lowest."""
    return np.atleast_1d(np.poly([p * p for p in points]))[::-1].tolist()


def filter_transform(outputs: int) -> np.ndarray:
    """The matrix that takes a filter's taps to its m + 2 factors."""
    finite = [0.0, *(sign * p for p in POINTS[outputs] for sign in (1, -1))]
    rows = [p ** np.arange(TAPS) / np.prod([p - q for q in finite if q != p]) for p in finite]
    return np.array([*rows, [0, 0, 1]])
