"""Weights of a few bits each, with a scale for every block of them."""

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, full, where
from ...support.dtypes import FLOATS, INT32, INT64, UINT8
from ...support.errors import ModelError
from ...support.layout import ceil_div
from ..ops.operands import aligned
from ..ops.quantization import centred, dequantize
from ..ops.resize import repeat_each
from ..registry import Limits
from .domain import biased, imports

_FP4_SIZES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
BITSANDBYTES_LEVELS = (
    (*_FP4_SIZES, *(-size for size in _FP4_SIZES)),
    (
        *(-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1),
    ),
)
"""What the codes of FP4 and of NF4 stand for."""
_BITS = {"bits": (2, 4, 8)}


def _unpacked(packed: Tensor, bits: int, *, lowest_first: bool = True) -> Tensor:
    """The codes in the bytes of the last axis. `passes/graph/dequantised.py` knows this form."""
    if bits == 8:
        return packed
    shifts = constant(range(0, 8, bits)[:: 1 if lowest_first else -1], UINT8)
    codes = (packed[..., None] >> shifts) & (2**bits - 1)
    return codes.reshape((*packed.shape[:-1], packed.shape[-1] * shifts.size))


@imports("MatMulNBits", limits=Limits(_BITS | {"weight_prepacked": [0]}))
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` only permits narrower arithmetic."""
    if packed.info.is_empty:
        return biased(full((*a.shape[:-1], N), 0, a.dtype), bias)
    blocks = ceil_div(K, block_size)
    codes = _unpacked(packed.reshape((N, blocks, block_size * bits // 8)), bits).cast(a.dtype)
    scales = scales.reshape((N, blocks))
    if zeros is None:
        zeros = full((N, blocks), 2 ** (bits - 1), a.dtype)
    elif zeros.dtype in FLOATS:
        zeros = zeros.reshape((N, blocks))
    else:
        zeros = _unpacked(zeros.reshape((N, -1)), bits)[:, :blocks].cast(a.dtype)
    if groups is None:
        weights = ((codes - zeros[..., None]) * scales[..., None]).reshape((N, -1))
        # Whole blocks can stay narrow, so the inputs are padded and the weights are not cut.
        none = (0,) * a.rank
        a = f.pad(a, none, (*none[1:], blocks * block_size - K))
    else:
        f.check((groups >= 0) & (groups < blocks), f"g_idx names a block outside 0 to {blocks - 1}")
        zeros, scales = (f.take(x, groups[:K], 1) for x in (zeros, scales))
        weights = (codes.reshape((N, -1))[:, :K] - zeros) * scales
    return biased(a @ weights.swap_axes(0, 1), bias)


@imports("MatMulBnb4", limits=Limits({"transB": [1], "quant_type": (0, 1)}))
def matmul_bitsandbytes(
    a: Tensor,
    packed: Tensor,
    largest: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """The blocks run on from one row of the weights into the next."""
    codes = _unpacked(packed.reshape([ceil_div(N * K, 2)]), 4, lowest_first=False)[: N * K]
    levels = f.take(constant(BITSANDBYTES_LEVELS[quant_type], a.dtype), codes, 0)
    scales = repeat_each(largest.reshape([ceil_div(N * K, block_size)]), 0, block_size)
    return a @ (levels * scales[: N * K]).reshape((N, K)).swap_axes(0, 1)


@imports("GatherBlockQuantized", limits=Limits(_BITS))
def gather_blocks(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """Only the gathered rows are dequantised. An index that is out of range gives zeros."""
    axis, blocked = table.axis(gather_axis), table.axis(quantize_axis)
    count, rows = table.shape[axis], indices.cast(INT64).reshape([indices.size])
    rows = where(rows < 0, rows + count, rows)
    own = f.minimum(f.maximum(rows, 0), count - 1) / block_size if axis == blocked else rows
    codes, scales = f.take(table, rows, axis), f.take(scales, own, axis)
    zeros = None if zeros is None else f.take(zeros, own, axis)
    if table.dtype == UINT8:
        if (axis, blocked) != (0, table.rank - 1):
            raise ModelError("a table of bytes is gathered on axis 0 and quantised on the last")
        middle = full(scales.shape, 2 ** (bits - 1), INT32)
        zeros = middle if zeros is None else _unpacked(zeros, bits)[..., : scales.shape[-1]]
        codes = _unpacked(codes, bits)
    if axis == blocked:
        y = centred(codes, zeros).cast(scales.dtype) * scales
    else:
        y = dequantize(codes, scales, zeros, axis=blocked, block_size=block_size)
    is_inside = aligned((rows >= 0) & (rows < count), axis, y.rank)
    return where(is_inside, y, 0).reshape((*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]))
