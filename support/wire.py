"""Just enough of protobuf's wire format to step around the large tensors of an ONNX file.

A parser copies every byte that it reads, and a serialiser every byte that it writes. With this
module, both see only the light remainder of a model.
"""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

Buffer = bytes | memoryview | mmap.mmap
Chunks = list[bytes | memoryview]

# Field numbers of onnx.proto.
MODEL_GRAPH = 7
GRAPH_NODE, GRAPH_INITIALIZER = 1, 5
NODE_ATTRIBUTE = 5
ATTRIBUTE_TENSOR, ATTRIBUTE_GRAPH = 5, 6
TENSOR_FLOAT_DATA, TENSOR_RAW_DATA, TENSOR_DOUBLE_DATA, TENSOR_EXTERNAL_DATA = 4, 9, 10, 13
ENTRY_KEY, ENTRY_VALUE = 1, 2

PAYLOAD_KEY = "payload"
"""The key of the `external_data` entry that stands for a payload, by its number."""

_ROUTES = {
    "model": {MODEL_GRAPH: "graph"},
    "graph": {GRAPH_NODE: "node", GRAPH_INITIALIZER: "tensor"},
    "node": {NODE_ATTRIBUTE: "attribute"},
    "attribute": {ATTRIBUTE_TENSOR: "tensor", ATTRIBUTE_GRAPH: "graph"},
    "tensor": {TENSOR_RAW_DATA: "payload"},
}
_VARINT, _DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
_LIGHT_BYTES = 1024
_MAX_DEPTH = 100  # protobuf's own


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class CutShort(Malformed):
    """A field runs past the end of its message."""


class ByteRange(NamedTuple):
    offset: int
    length: int


def split_payloads(model: Buffer) -> tuple[bytes, list[ByteRange]]:
    """A serialised model without its long `raw_data` fields, and where each of them lies."""
    spans: list[ByteRange] = []

    def lighten(kind: str, start: int, end: int, depth: int) -> Chunks:
        if depth > _MAX_DEPTH:
            raise Malformed
        chunks: Chunks = []
        kept = start
        for number, head, body, tail in _delimited_fields(model, start, end):
            if tail - body <= _LIGHT_BYTES or (inner := _ROUTES[kind].get(number)) is None:
                continue
            chunks.append(model[kept:head])
            kept = tail
            if inner == "payload":
                key = field(ENTRY_KEY, PAYLOAD_KEY.encode())
                value = field(ENTRY_VALUE, b"%d" % len(spans))
                chunks += field(TENSOR_EXTERNAL_DATA, *key, *value)
                spans.append(ByteRange(body, tail - body))
            else:
                chunks += field(number, *lighten(inner, body, tail, depth + 1))
        return [*chunks, model[kept:end]]

    return b"".join(lighten("model", 0, len(model), 0)), spans


def data_spans(model: Buffer) -> Iterator[ByteRange]:
    """Each field of a tensor that holds its elements as they lie in memory."""
    pending = [("model", 0, len(model))]
    while pending:
        kind, start, end = pending.pop()
        for number, _, body, tail in _delimited_fields(model, start, end):
            if kind == "tensor":
                if number in (TENSOR_FLOAT_DATA, TENSOR_RAW_DATA, TENSOR_DOUBLE_DATA):
                    yield ByteRange(body, tail - body)
            elif inner := _ROUTES[kind].get(number):
                pending.append((inner, body, tail))


def field(number: int, *content: bytes | memoryview) -> Chunks:
    """A length-delimited field, as chunks to write one after another. Nothing is copied."""
    return [_varint(number << 3 | _DELIMITED) + _varint(sum(map(len, content))), *content]


def _delimited_fields(data: Buffer, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number of each length-delimited field, and the offsets of its tag, content and end."""
    while at < end:
        head = at
        tag, at = _read_varint(data, at, end)
        number, encoding = divmod(tag, 8)
        if encoding in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[encoding]
        elif encoding in (_VARINT, _DELIMITED) and number:
            value, at = _read_varint(data, at, end)
            length = value if encoding == _DELIMITED else 0
        else:
            raise Malformed
        if at + length > end:
            raise CutShort
        if encoding == _DELIMITED:
            yield number, head, at, at + length
        at += length


def _read_varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            raise CutShort
        byte = data[at]
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
    raise Malformed


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])
