"""Fourier transforms, window functions and mel filters.

A transform is a few matrix products in float64, so that weak bins keep their precision beside
strong ones. Signals are [rows, length, parts], with one part if real and two if complex.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, contract, iota, require_table, where
from ...support.dtypes import FLOAT64
from ...support.errors import ModelError
from ..registry import imports
from .operands import element_type, integer

DIRECT_LIMIT = 64
"""The longest transform that is one product with the Fourier matrix."""


def roots(powers: np.ndarray, n: int) -> np.ndarray:
    """Powers of the n-th root of unity that turns clockwise."""
    return np.exp(-2j * np.pi * (powers % n) / n)


def as_parts(values: np.ndarray) -> Tensor:
    return constant(np.stack([np.real(values), np.imag(values)], -1))


def conjugate(x: Tensor) -> Tensor:
    return x * constant([1, -1][: x.shape[-1]], x.dtype)


def times(x: Tensor, factors: np.ndarray) -> Tensor:
    """The elementwise product with complex constants."""
    product = x[..., :1] * as_parts(factors)
    return product if x.shape[-1] == 1 else product + x[..., 1:] * as_parts(1j * factors)


def resized(x: Tensor, length: int) -> Tensor:
    return f.pad(x, (0, 0, 0), (0, length - x.shape[1], 0))


def fourier(x: Tensor) -> Tensor:
    rows, n, parts = x.shape
    if n <= DIRECT_LIMIT:
        matrix = roots(np.outer(np.arange(n), np.arange(n)), n)
        by_part = np.stack([matrix, 1j * matrix][:parts], 1)
        return contract("rnp,npkq->rkq", x, as_parts(by_part))
    a = max(factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0)
    if a == 1:
        return _fourier_by_convolution(x)
    # Cooley and Tukey: as an [a, b] matrix, transform the columns, turn, and transform the rows.
    b = n // a
    columns = fourier(x.reshape((rows, a, b, parts)).swap_axes(1, 2).reshape((rows * b, a, parts)))
    turned = times(columns.reshape((rows, b, a, 2)), roots(np.outer(range(b), range(a)), n))
    spectrum = fourier(turned.swap_axes(1, 2).reshape((rows * a, b, 2)))
    return spectrum.reshape((rows, a, b, 2)).swap_axes(1, 2).reshape((rows, n, 2))


def _fourier_by_convolution(x: Tensor) -> Tensor:
    """Bluestein's way with a prime length: convolve with a chirp, at a power of two."""
    n = x.shape[1]
    size = 1 << (2 * n - 2).bit_length()
    chirp = roots(np.arange(n) ** 2, 2 * n)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    product = times(fourier(resized(times(x, chirp), size)), np.fft.fft(kernel))
    return times(inverse_fourier(product)[:, :n], chirp)


def inverse_fourier(x: Tensor) -> Tensor:
    return conjugate(fourier(conjugate(x))) / x.shape[1]


def transform(x: Tensor, length: int, *, inverse: bool = False, onesided: bool = False) -> Tensor:
    """Transform [..., samples, parts], cut or padded with zeros to `length`."""
    if x.shape[-1] not in (1, 2) or length < 1:
        raise ModelError(f"cannot transform {length} real or complex values of {x.info}")
    require_table(8 * length)  # A prime length is convolved at up to four times its size.
    signal = x.cast(FLOAT64).reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))
    bins = length // 2 + 1
    if inverse and onesided:
        # A bin stands for its mirror image too, unless it is its own.
        copies = np.where(2 * np.arange(bins) % length == 0, 1.0, 2.0)
        spectrum = resized(signal, bins) * constant(copies[:, None])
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
    count = whole if length is None else integer(length)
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
    count = integer(size)
    period = max(count if periodic else count - 1, 1)
    angles = iota(count).cast(FLOAT64) * (2 * math.pi / period)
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
    corners, length = integer(bands) + 2, integer(dft_length)
    low, high = (f.log1p(edge.cast(FLOAT64) / 700) for edge in (lower_hertz, upper_hertz))
    hertz = 700 * f.expm1(low + iota(corners).cast(FLOAT64) * (high - low) / corners)
    edges = f.floor(hertz * (length + 1) / sample_rate.cast(FLOAT64))
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = iota(length // 2 + 1).cast(FLOAT64).unsqueeze(1)
    flank = f.maximum(where(bins < peak, peak - left, right - peak), 1)
    return f.relu(1 - abs(bins - peak) / flank).cast(element_type(output_datatype))
