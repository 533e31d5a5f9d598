"""Fourier transforms, window functions and mel filters.

A transform is a few matrix products in float64, so that weak bins keep their precision beside
strong ones. Signals are [rows, length, parts], with one part if real and two if complex.
"""

import math
from collections.abc import Sequence
from functools import partial

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, contract, iota, require_table, tabulating, where
from ...support import dims
from ...support.dims import is_static, same
from ...support.dtypes import FLOAT64, INT64
from ...support.errors import ModelError
from ..registry import imports
from .operands import element_type, integer, read_size
from .shapes import pad_or_cut

DIRECT_LIMIT = 64
"""The longest transform that is one product with the Fourier matrix."""


def roots(powers: Tensor, n: int) -> Tensor:
    """Powers of the n-th root of unity that turns clockwise."""
    angles = (powers % n).cast(FLOAT64) * -math.tau / n
    return f.stack([f.cos(angles), f.sin(angles)], -1)


def _fourier_matrix(rows: int, columns: int, n: int) -> Tensor:
    with tabulating():
        return roots(iota(rows)[:, None] * iota(columns), n)


def conjugate(x: Tensor) -> Tensor:
    return x * constant([1, -1][: x.shape[-1]], x.dtype)


def _times_i(factors: Tensor) -> Tensor:
    with tabulating():
        return conjugate(factors).flip(-1)


def times(x: Tensor, factors: Tensor) -> Tensor:
    """The elementwise product with a complex table."""
    product = x[..., :1] * factors
    return product if x.shape[-1] == 1 else product + x[..., 1:] * _times_i(factors)


def resized(x: Tensor, length: int) -> Tensor:
    return pad_or_cut(x, (0, 0, 0), (0, length - x.shape[1], 0))


def _middle_factor(n: int) -> int:
    """A run-time length has no known factors, as if it were prime."""
    return max(a for a in range(1, math.isqrt(n) + 1) if n % a == 0) if is_static([n]) else 1


def fourier(x: Tensor, radix: int | None = None) -> Tensor:
    """If a `radix` is given, the length is a power of it."""
    rows, n, parts = x.shape
    if same(n, radix) or (is_static([n]) and n <= DIRECT_LIMIT):
        with tabulating():
            matrix = _fourier_matrix(n, n, n)
            by_part = f.stack([matrix, _times_i(matrix)][:parts], 1)
        return contract("rnp,npkq->rkq", x, by_part)
    if same(a := _middle_factor(n) if radix is None else radix, 1):
        return _fourier_by_convolution(x)
    # Cooley and Tukey: as an [a, b] matrix, transform the columns, turn, and transform the rows.
    b = n // a
    columns = x.reshape((rows, a, b, parts)).swap_axes(1, 2).reshape((rows * b, a, parts))
    turned = times(fourier(columns, radix).reshape((rows, b, a, 2)), _fourier_matrix(b, a, n))
    spectrum = fourier(turned.swap_axes(1, 2).reshape((rows * a, b, 2)), radix)
    return spectrum.reshape((rows, a, b, 2)).swap_axes(1, 2).reshape((rows, n, 2))


def _fourier_by_convolution(x: Tensor) -> Tensor:
    """Bluestein's way with any length: convolve with a chirp, at a power of two or at a cube."""
    if is_static([n := x.shape[1]]):
        radix, size = None, 1 << (2 * n - 2).bit_length()
    else:
        radix = read_size((constant(2 * n, FLOAT64) ** (1 / 3)).cast(INT64)) + 1
        size = radix * radix * radix
    with tabulating():
        distance = f.minimum(iota(size), size - iota(size))
        chirp, kernel = (roots(i * i, 2 * n) for i in (iota(n), distance))
        response = fourier(conjugate(kernel)[None], radix)
    product = times(fourier(resized(times(x, chirp), size), radix), response)
    return times(resized(inverse_fourier(product, radix), n), chirp)


def inverse_fourier(x: Tensor, radix: int | None = None) -> Tensor:
    return conjugate(fourier(conjugate(x), radix)) / x.shape[1]


def transform(x: Tensor, length: int, *, inverse: bool = False, onesided: bool = False) -> Tensor:
    """Transform [..., samples, parts], cut or padded with zeros to `length`."""
    if x.shape[-1] not in (1, 2) or length < 1:
        raise ModelError(f"cannot transform {length} real or complex values of {x.info}")
    require_table(8 * length)  # A prime length is convolved at up to four times its size.
    signal = x.cast(FLOAT64).reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))
    bins = length // 2 + 1
    if inverse and onesided:
        # A bin stands for its mirror image too, unless it is its own.
        with tabulating():
            copies = (2 * iota(bins)[:, None] % length).differs(0).cast(FLOAT64) + 1
        spectrum = resized(signal, bins) * copies
        y = inverse_fourier(resized(spectrum, length))[..., :1]
    elif inverse:
        y = inverse_fourier(resized(signal, length))
    else:
        y = fourier(resized(signal, length))[:, : bins if onesided else length]
    return y.cast(x.dtype).reshape((*x.shape[:-2], *y.shape[1:]))


@imports("DFT", since=20)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int = -2,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if (along := x.axis(integer(axis))) == x.rank - 1:
        raise ModelError("the last axis holds real and imaginary parts, and cannot be transformed")
    whole = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    count = whole if length is None else read_size(length)
    y = transform(x.move_axis(along, -2), count, inverse=bool(inverse), onesided=bool(onesided))
    return y.move_axis(-2, along)


@imports("DFT", since=17)
def dft_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, **options: int
) -> Tensor:
    return dft(x, length, axis, **options)


@imports("STFT", since=17)
def stft(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal.unsqueeze(-1) if signal.rank == 2 else signal
    default = signal.shape[1] if window is None else window.size
    size = default if length is None else integer(length)
    frames = f.windows(signal, [1], [size], [integer(step)], [1]).swap_axes(2, 3)
    if window is not None:
        frames = frames.cast(FLOAT64) * window.cast(FLOAT64).reshape((size, 1))
    return transform(frames, size, onesided=bool(onesided)).cast(signal.dtype)


def cosine_window(
    coefficients: Sequence[float], size: Tensor, *, periodic: int = 1, output_datatype: int = 1
) -> Tensor:
    count = read_size(size)
    period = dims.maximum(count if periodic else count - 1, 1)
    angles = iota(count).cast(FLOAT64) * (constant(math.tau) / period)
    harmonics = f.cos(angles.unsqueeze(1) * iota(len(coefficients)).cast(FLOAT64))
    return (harmonics * constant(coefficients)).sum(1).cast(element_type(output_datatype))


imports("HannWindow", since=17)(partial(cosine_window, (0.5, -0.5)))
imports("BlackmanWindow", since=17)(partial(cosine_window, (0.42, -0.5, 0.08)))
imports("HammingWindow", since=17)(partial(cosine_window, (25 / 46, -21 / 46)))


@imports("HammingWindow", since=29)
def hamming_window(
    size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, **options: int
) -> Tensor:
    return cosine_window((alpha, -beta), size, **options)


@imports("MelWeightMatrix", since=17, widen=False)
def mel_weight_matrix(
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_hertz: Tensor,
    upper_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are evenly spaced in log(1 + hertz / 700), rounded down to bins."""
    corners, length = read_size(bands) + 2, read_size(dft_length)
    low, high = (f.log1p(edge.cast(FLOAT64) / 700) for edge in (lower_hertz, upper_hertz))
    hertz = 700 * f.expm1(low + iota(corners).cast(FLOAT64) * (high - low) / corners)
    edges = f.floor(hertz * (length + 1) / sample_rate.cast(FLOAT64))
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = iota(length // 2 + 1).cast(FLOAT64).unsqueeze(1)
    flank = f.maximum(where(bins < peak, peak - left, right - peak), 1)
    return f.relu(1 - abs(bins - peak) / flank).cast(element_type(output_datatype))
