import numpy as np
import pytest
from layers import assert_close, like_reference, like_runtime, unit
from one_node import compute

from benday.support.errors import ModelError


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1:].sum(-1)


def as_parts(z):
    return np.stack([z.real, z.imag], -1).astype("float32")


@pytest.mark.parametrize("length", [1, 7, 64, 67, 134, 400])
@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(("inverse", "expect"), [(0, np.fft.fft), (1, np.fft.ifft)])
def test_dft(inverse, expect, parts, length):
    x = unit(2, length, 3, parts)
    found = compute("DFT", x, None, np.int64(1), inverse=inverse)
    assert_close(found, as_parts(expect(as_complex(x), axis=1)))


@pytest.mark.parametrize("length", [5, 9, 12, 90])
def test_onesided_dft_cuts_or_pads(length):
    x, z = unit(2, 9, 1), unit(2, 6, 2)
    found = compute("DFT", x, np.int64(length), onesided=1, opset=17)
    assert_close(found, as_parts(np.fft.rfft(x[..., 0], length)))
    found = compute("DFT", z, np.int64(length), onesided=1, inverse=1)
    assert_close(found, as_parts(np.fft.irfft(as_complex(z), length))[..., :1])


def test_the_axis_of_parts_is_refused():
    with pytest.raises(ModelError, match="last axis"):
        compute("DFT", unit(2, 4, 2), None, np.int64(-1))


@pytest.mark.parametrize("parts", [1, 2])
def test_stft(parts):
    x, window = unit(2, 41, parts), unit(10)
    frames = np.stack([as_complex(x)[:, start : start + 10] for start in range(0, 32, 7)], 1)
    found = compute("STFT", x, np.int64(7), window, onesided=0)
    assert_close(found, as_parts(np.fft.fft(frames * window)))


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_window(op_type, periodic):
    like_runtime(op_type, np.array(13, "int32"), periodic=periodic)


@pytest.mark.parametrize("sizes", [(23, 400, 16000), (80, 512, 22050)])
def test_mel_weight_matrix(sizes):
    like_reference("MelWeightMatrix", *map(np.int64, sizes), np.float32(20), np.array(7600, "f4"))
