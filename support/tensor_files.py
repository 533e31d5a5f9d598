"""Safetensors files as Benday writes them, with a checksum of all that they hold."""

import json
import zlib
from collections.abc import Mapping

import numpy as np

from .dtypes import BFLOAT16, BOOL
from .files import FilePath, atomic_write
from .stored import bytes_of

CHECKSUM = "crc32"
Tensors = Mapping[str, np.ndarray]
Metadata = Mapping[str, str]


def laid_out(tensors: Tensors, metadata: Metadata) -> tuple[bytes, dict[str, int]]:
    """What comes before the tensors, and how far behind that each of them starts."""
    header: dict[str, object] = {"__metadata__": metadata}
    starts, end = dict[str, int](), 0
    # With the widest types first, every tensor is aligned.
    for name in sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)):
        x, starts[name] = tensors[name], end
        kind = "BF" if x.dtype == BFLOAT16 else x.dtype.kind.upper()
        dtype = "BOOL" if x.dtype == BOOL else f"{kind}{8 * x.itemsize}"
        span = [end, end := end + x.nbytes]
        header[name] = {"dtype": dtype, "shape": x.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, starts


def write_safetensors(path: FilePath, tensors: Tensors, metadata: Metadata) -> None:
    """Tensors go straight from the store to the file. The library would copy them all first."""
    header, starts = laid_out(tensors, metadata)
    with atomic_write(path) as file:
        file.write(header)
        file.writelines(bytes_of(tensors[name]) for name in starts)


def first_checksum(metadata: Metadata) -> int:
    return zlib.crc32(json.dumps(metadata, sort_keys=True).encode())


def described(name: str, x: np.ndarray) -> bytes:
    return json.dumps([name, x.dtype.name, x.shape]).encode()


def checksum(tensors: Tensors, metadata: Metadata) -> str:
    """Of the metadata, and then of each tensor's description and bytes, in the order of names."""
    crc = first_checksum(metadata)
    for name, x in sorted(tensors.items()):
        crc = zlib.crc32(bytes_of(x), zlib.crc32(described(name, x), crc))
    return f"{crc:08x}"
