"""How arrays reach a run and come back from it."""

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benday.api.extend.tensors import INT32, INT64, TensorInfo

from ..arguments import checked
from ..errors import popart_exception
from ..logs import getLogger
from ..tensorinfo import array_data_type, data_type_of

Arrays = dict[str, np.ndarray]
Execute = Callable[[Arrays, Arrays, Callable[[], None] | None], Arrays]
"""Runs a program on its feeds, into some of its anchors, and with a function for its pauses."""


class Stream(NamedTuple):
    """An input or an anchor: one micro-batch of one replica, and how many of them a run moves."""

    info: TensorInfo
    leading: tuple[int, ...]
    together: int = 1
    """How many of them belong to one micro-batch: one for each replica."""
    wait: int = 1
    """An anchor is written only after a multiple of this many micro-batches."""

    @property
    def pieces(self) -> int:
        return math.prod(self.leading)

    @property
    def size(self) -> int:
        return self.pieces * self.info.size

    def empty(self) -> np.ndarray:
        return np.zeros((*self.leading, *self.info.shape), self.info.dtype)


@dataclass(frozen=True)
class Streams:
    inputs: Mapping[str, Stream]
    """Those that the program reads."""
    anchors: Mapping[str, Stream]
    declared: Collection[str]
    """Every input of the model."""
    tensors: Collection[str]
    initializers: Mapping[str, Stream]
    """Those that the model lists as inputs and that an op reads. Their arrays are ignored."""
    micro_batches: int
    period: int
    """The program pauses before each run of this many, unless that is all of them."""


def _contiguous(arrays: Mapping[str, Any], side: str, owner: str = "PyStepIO") -> Arrays:
    found = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in found.items():
        if not array.flags.c_contiguous:
            raise popart_exception(
                f"{owner} is unable to use the numpy {side} array for tensor '{name}' "
                "as it is not c-contiguous"
            )
    return found


class IStepIO:
    def __init__(self) -> None:
        self._asserts = True
        self._narrowed: set[str] = set()

    @checked
    def enableRuntimeAsserts(self, on: bool) -> None:
        self._asserts = on

    def check_streams(self, streams: Streams) -> None:
        """What is checked on a session's first run only."""

    def run(self, streams: Streams, execute: Execute) -> None:
        raise NotImplementedError

    def _typed(self, name: str, stream: Stream, array: np.ndarray) -> np.ndarray:
        wanted = stream.info.dtype
        if (array.dtype, wanted) == (INT64, INT32):
            if name not in self._narrowed:
                self._narrowed.add(name)
                getLogger("devicex").warn(f"Copying (host) tensor {name} from INT64 to INT32")
            return array.astype(INT32)
        if array.dtype != wanted:
            raise popart_exception(
                f"Type discrepancy for tensor {name}. User provided : "
                f"{array_data_type(array.dtype).name} and expected : {data_type_of(wanted).name}. "
                "Consider a custom copy here (as memcpy cannot be used)"
            )
        return array


def _copy_bytes(name: str, values: np.ndarray, array: np.ndarray) -> None:
    if array.nbytes < values.nbytes or not array.flags.writeable:
        raise popart_exception(
            f"The array for the anchor {name} must be writable and hold {values.nbytes} bytes"
        )
    array.reshape(-1).view(np.uint8)[: values.nbytes] = values.reshape(-1).view(np.uint8)


class PyStepIO(IStepIO):
    """Holds its arrays by reference. Each is read or written flat, and wraps round at its end."""

    @checked
    def __init__(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        super().__init__()
        self._arrays = {
            "input": _contiguous(inputs, "input"),
            "output": _contiguous(outputs, "output"),
        }
        self._cursors: dict[tuple[str, str], int] = {}

    def _array(self, side: str, name: str) -> np.ndarray:
        if name not in self._arrays[side]:
            raise popart_exception(f"No tensor {name} provided in PyStepIO's {side}s")
        return self._arrays[side][name]

    def _miscounted(self, side: str, name: str, stream: Stream) -> popart_exception:
        return popart_exception(
            f"Unexpected number of {side} elements for Tensor {name}. Expected {stream.size}, "
            f"but received {self._array(side, name).size}. A run moves {stream.pieces} "
            f"micro-batches of {stream.info.size} elements."
        )

    def check_streams(self, streams: Streams) -> None:
        for name in self._arrays["input"] if self._asserts else ():
            if name in streams.inputs or name in streams.initializers:
                continue
            if name in streams.declared:
                getLogger("devicex").warn(
                    f"The input tensor '{name}' was provided, but the computation does not use it"
                )
            elif name in streams.tensors:
                raise popart_exception(
                    f"The tensor '{name}' is not an input of the model, but has been provided as "
                    "one of the inputs to the stepIO"
                )
            else:
                raise popart_exception(
                    f"Testing that the buffer provided by user for input Tensor {name} has the "
                    "correct number of elements, but there is no Tensor of that name"
                )
        inputs = {**streams.inputs, **streams.initializers}
        sides = {"input": inputs, "output": streams.anchors} if self._asserts else {}
        for side, expected in sides.items():
            for name, stream in expected.items():
                if name in self._arrays[side] and self._arrays[side][name].size != stream.size:
                    raise self._miscounted(side, name, stream)

    def _advance(self, side: str, name: str, stream: Stream) -> np.ndarray:
        """The micro-batches of an array that this run moves."""
        held, rest = divmod(self._array(side, name).size, stream.info.size)
        if rest or not held:
            raise self._miscounted(side, name, stream)
        start = self._cursors.get((side, name), 0)
        self._cursors[side, name] = (start + stream.pieces) % held
        return (start + np.arange(stream.pieces)) % held

    def run(self, streams: Streams, execute: Execute) -> None:
        targets = {name: self._output_array(name, x) for name, x in streams.anchors.items()}
        feeds = {name: self._read_one(name, stream) for name, stream in streams.inputs.items()}
        direct = {name: array for name, array in targets.items() if array is not None}
        results = execute(feeds, direct, None)
        others = {name: x for name, x in streams.anchors.items() if name not in direct}
        self._write_anchors(others, results)

    def _read_one(self, name: str, stream: Stream) -> np.ndarray:
        array = self._typed(name, stream, self._array("input", name))
        if array.size == stream.size:
            return array
        rows = self._advance("input", name, stream)
        return array.reshape(-1, stream.info.size)[rows]

    def _output_array(self, name: str, stream: Stream) -> np.ndarray | None:
        """The user's array, if the program can write an anchor straight into it."""
        array = self._array("output", name)
        if array.size != stream.size and (not array.size or array.size % stream.info.size):
            raise self._miscounted("output", name, stream)
        fits = (array.size, array.itemsize) == (stream.size, stream.info.dtype.itemsize)
        is_input = any(np.may_share_memory(array, x) for x in self._arrays["input"].values())
        return array if fits and array.flags.writeable and not is_input else None

    def _write_anchors(self, streams: Mapping[str, Stream], values: Arrays) -> None:
        for name, stream in streams.items():
            if (array := self._array("output", name)).size == stream.size:
                _copy_bytes(name, values[name], array)
                continue
            rows = self._advance("output", name, stream)
            for row, piece in zip(rows, values[name].reshape(stream.pieces, -1), strict=True):
                _copy_bytes(name, piece, array.reshape(-1, stream.info.size)[row])


Piece = tuple[int, str, np.ndarray]


def _in_step_order(streams: Mapping[str, Stream], values: Arrays, total: int) -> deque[Piece]:
    """Each piece of each tensor, with how many of all the micro-batches it takes to pass it."""

    def end(stream: Stream, number: int) -> int:
        count = (number // stream.together + 1) * total * stream.together // stream.pieces
        return math.ceil(count / stream.wait) * stream.wait

    pieces = (
        (end(stream, number), name, row)
        for name, stream in streams.items()
        for number, row in enumerate(values[name].reshape(stream.pieces, -1))
    )
    return deque(sorted(pieces, key=lambda piece: piece[0]))


class PyStepIOCallback(IStepIO):
    """Fetches inputs as late as the program can wait, after handing over the anchors so far."""

    def __init__(
        self,
        input_callback: Callable[[str, bool], np.ndarray | None],
        input_complete_callback: Callable[[str], None],
        output_callback: Callable[[str], np.ndarray],
        output_complete_callback: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._fetch, self._fetched = input_callback, input_complete_callback
        self._place, self._placed = output_callback, output_complete_callback

    def run(self, streams: Streams, execute: Execute) -> None:
        total, sides = streams.micro_batches, (streams.inputs, streams.anchors)
        feeds, results = ({name: x.empty() for name, x in side.items()} for side in sides)
        wanted = _in_step_order(streams.inputs, feeds, total)
        made = _in_step_order(streams.anchors, results, total)
        starts = iter(range(0, total, streams.period))

        def exchange() -> None:
            done = next(starts, total)
            while made and made[0][0] <= done:
                self._hand_over(*made.popleft()[1:])
            while wanted and wanted[0][0] <= done + streams.period:
                _, name, row = wanted.popleft()
                self._fill(name, streams.inputs[name], row)

        if streams.period == total:
            exchange()
        execute(feeds, results, exchange if streams.period < total else None)
        exchange()

    def _fill(self, name: str, stream: Stream, row: np.ndarray) -> None:
        given = self._fetch(name, False)
        if given is None or np.size(given) < row.size:
            raise popart_exception(
                f"The input callback must give {row.size} elements for tensor {name}"
            )
        array = _contiguous({name: given}, "input")[name]
        row[:] = self._typed(name, stream, array).reshape(-1)[: row.size]
        self._fetched(name)

    def _hand_over(self, name: str, row: np.ndarray) -> None:
        _copy_bytes(name, row, _contiguous({name: self._place(name)}, "output")[name])
        self._placed(name)


class PyWeightsIO:
    @checked
    def __init__(self, weights: dict[str, Any]) -> None:
        self.arrays = _contiguous(weights, "output", "PyWeightsIO")
