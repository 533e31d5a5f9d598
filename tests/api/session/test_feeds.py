"""Feeds are converted where that loses nothing but float precision."""

import subprocess
import sys

import numpy as np
import pytest
from one_node import compute

from benday.api.session.feeds import Feeds
from benday.support.dtypes import BFLOAT16
from benday.support.errors import InputError
from benday.support.signature import Port

GRID = np.arange(6).reshape(2, 3)


def convert(value, dtype):
    return Feeds({"x": Port("x", dtype and np.dtype(dtype), None)}).convert({"x": value})["x"]


class Wrapped:
    def __array__(self, dtype=None, copy=None):
        return GRID


@pytest.mark.parametrize("dtype", ["f4", "f2", BFLOAT16, "i8", "u1"])
@pytest.mark.parametrize(
    "value",
    [
        *(GRID.astype(dtype) for dtype in ("f8", "i4", ">f4", ">i8", object, BFLOAT16)),
        np.asfortranarray(GRID, "f4"),
        GRID.repeat(2, 1)[:, ::2],
        GRID.tolist(),
        Wrapped(),
    ],
)
def test_conversions(value, dtype):
    array = convert(value, dtype)
    np.testing.assert_array_equal(array, GRID.astype(dtype), strict=True)


@pytest.mark.parametrize("x", [np.asfortranarray(GRID, "f4"), GRID.astype("f4")[::-1, ::2]])
def test_strided_arrays_are_read_in_their_own_order(x):
    np.testing.assert_array_equal(compute("Neg", x), -x)


def test_scalars_empty_lists_and_undeclared_types():
    assert convert(0.1, "f4").shape == () and convert(np.int8(1), "?").item() is True
    assert convert([], "i8").dtype == np.int64
    assert convert(GRID.astype(">i2"), None).dtype == np.dtype("=i2")


def test_a_right_array_is_not_copied():
    array = np.frombuffer(bytes(12), "f4")
    assert convert(array, "f4") is array


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2**31, "i4"),
        (-1, "u8"),
        (np.uint64(2**63), "i8"),
        (1.5, "i8"),
        (np.nan, "i8"),
        (2.0**63, "i8"),
        (2, "?"),
        (2**24 + 1, "f4"),
        (2**53 + 1, "f8"),
        (70000, "f2"),
    ],
)
def test_a_changed_integer_is_refused(value, dtype):
    with pytest.raises(InputError, match=f'input "x" .* must be {np.dtype(dtype)}, .* its value'):
        convert([value], dtype)


@pytest.mark.parametrize("value", ["12", None, [[1], [1, 2]], [1j], {"a": 1}, 2**70])
def test_what_is_no_array_of_numbers_is_refused(value):
    with pytest.raises(InputError, match='input "x"'):
        convert(value, "f4")


def test_names_and_shapes():
    ports = [Port("ids", np.dtype("i8"), ["n", "n", 3]), Port("bias", np.dtype("f4"), None)]
    feeds = Feeds({port.name: port for port in ports}, ["bias"])
    feeds.check_shapes({"ids": (1, 2, 3), "bias": (5,)})
    feeds.require({"ids"})
    feeds.require((), needed={"bias"})
    for mistake, message in [
        (lambda: feeds.convert({"id": GRID}), 'no input "id" .*mean "ids".* "ids", "bias"'),
        (lambda: feeds.convert([GRID]), "this is a list"),
        (lambda: feeds.require({"bias"}), r'lacks the input "ids" \(int64\[n, n, 3\]\)'),
        (lambda: feeds.check_shapes({"ids": (1, 3)}), "rank must be 3, not 2"),
        (lambda: feeds.check_shapes({"ids": (1, 1, 4)}), "axis 2 must have the size 3, not 4"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


def test_a_warm_start_needs_no_compiler():
    code = "import sys, benday.api.session.feeds, benday.support.stored; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "xdsl"} & set(loaded)
