"""Plain values and a closed set of records as bytes: a line of JSON, then the raw data."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ..support import executable
from ..support.dims import Dim, parse
from ..support.dtypes import DTYPES, STAND_INS
from ..support.signature import Port

_DTYPES = {dtype.name: dtype for dtype in (*DTYPES, *STAND_INS)}
_is_record = lambda kind: dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (*vars(executable).values(), Port) if _is_record(kind)
}


def encode(value: object) -> bytes:
    data = bytearray()

    def tagged(x: object) -> object:
        match x:
            case None | str() | int() | float():
                return x
            case Dim():
                return {"Dim": [x.text]}
            case np.generic():
                return x.item()
            case np.dtype():
                return {"dtype": [x.name]}
            case bytes():
                data.extend(x)
                return {"bytes": [len(data) - len(x), len(data)]}
            case list():
                return [tagged(item) for item in x]
            case dict():
                return {"dict": [[tagged(key), tagged(item)] for key, item in x.items()]}
            case tuple() | frozenset():
                return {type(x).__name__: [tagged(item) for item in x]}
            case _:
                fields = dataclasses.fields(_RECORDS[type(x).__name__])
                return {type(x).__name__: [tagged(getattr(x, field.name)) for field in fields]}

    return json.dumps(tagged(value), separators=(",", ":")).encode() + b"\n" + data


def decode(content: bytes) -> Any:
    text, _, data = content.partition(b"\n")
    builders: dict[str, Callable[..., object]] = {
        **_RECORDS,
        "Dim": parse,
        "dtype": _DTYPES.__getitem__,
        "bytes": lambda start, end: data[start:end],
        "dict": lambda *pairs: dict(pairs),
        "tuple": lambda *items: items,
        "frozenset": lambda *items: frozenset(items),
    }

    def build(tagged: dict[str, list[object]]) -> object:
        ((tag, arguments),) = tagged.items()
        return builders[tag](*arguments)

    return json.loads(text, object_hook=build)
