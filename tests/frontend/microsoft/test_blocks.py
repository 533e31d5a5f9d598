import ml_dtypes
import numpy as np
import pytest
from contrib import Weight, agrees, node
from one_node import sample

import benday


def bytes_of(*shape):
    return Weight(sample(*shape, dtype="u1", high=255))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed", "flat"])
def test_matmul_n_bits_with_a_short_last_block(bits, zeros):
    packed = bytes_of(7, -(-3 * bits // 8))
    zero = {"none": None, "packed": packed, "flat": Weight(packed.array.ravel())}[zeros]
    inputs = bytes_of(7, 3, 2 * bits), Weight(sample(7, 3) / 2**bits), zero, None, Weight(sample(7))
    settings = {"K": 43, "N": 7, "block_size": 16, "bits": bits}
    agrees("MatMulNBits", sample(2, 5, 43), *inputs, tolerance=1e-4, **settings)


def test_matmul_n_bits_with_fractional_zero_points():
    inputs = bytes_of(7, 3, 8), Weight(sample(21) / 16), Weight(sample(7, 3, low=5, high=9))
    agrees("MatMulNBits", sample(5, 48), *inputs, K=48, N=7, block_size=16)


def test_matmul_n_bits_with_an_index_of_groups():
    groups = Weight(np.random.default_rng(0).permutation(48).astype("i4") // 16)
    inputs = bytes_of(7, 3, 8), Weight(sample(7, 3) / 16), None, groups
    agrees("MatMulNBits", sample(5, 48), *inputs, K=48, N=7, block_size=16)


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_blocks_cross_rows(kind):
    inputs = bytes_of(81), Weight(sample(11))
    agrees("MatMulBnb4", sample(3, 23), *inputs, K=23, N=7, block_size=16, quant_type=kind)


INDICES = np.array([[0, -1, 3], [4, 4, -5]])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 1), (1, 0)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gathering_from_four_bit_tables(dtype, gathered, blocked, has_zeros):
    codes = lambda *shape: Weight(sample(*shape, dtype="u1", high=15).view(dtype))
    blocks = (19, 3) if blocked else (2, 35)
    inputs = codes(19, 35), INDICES, Weight(sample(*blocks)), codes(*blocks) if has_zeros else None
    axes = {"gather_axis": gathered, "quantize_axis": blocked}
    agrees("GatherBlockQuantized", *inputs, block_size=16, **axes)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gathering_from_bytes(bits, has_zeros):
    zeros = bytes_of(5, -(-3 * bits // 8)) if has_zeros else None
    inputs = bytes_of(5, 6 * bits), INDICES, Weight(sample(5, 3)), zeros
    agrees("GatherBlockQuantized", *inputs, block_size=16, bits=bits)


def test_an_index_out_of_range_gathers_zeros():
    inputs = bytes_of(5, 16), np.array([5, 1, -6]), Weight(sample(5, 2))
    model, feed = node("GatherBlockQuantized", *inputs, block_size=16)
    (y,) = benday.InferenceSession(model).run(None, feed)
    assert y.any(1).tolist() == [False, True, False]


def test_a_layout_for_gpus_is_refused_when_the_session_is_made():
    inputs = sample(5, 48), bytes_of(7, 3, 8), Weight(sample(7, 3))
    model, _ = node("MatMulNBits", *inputs, K=48, N=7, block_size=16, weight_prepacked=1)
    with pytest.raises(benday.UnsupportedError, match=r"MatMulNBits .* weight_prepacked=1 at node"):
        benday.InferenceSession(model)
