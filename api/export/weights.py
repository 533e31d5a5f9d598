"""The weights file of an exported model."""

import hashlib
from collections.abc import Collection, Iterable
from typing import BinaryIO

import numpy as np

from ...frontend.network import Network
from ...runtime.store import Store
from ...support import tensor_files
from ...support.dtypes import SMALL, STRING, stored_as
from ...support.exported import Stored, Variant, WeightsFile
from ...support.stored import bytes_of
from ...support.tensor_files import CHECKSUM, Metadata, Tensors

FORMAT = "benday-weights"


def tensors_read(variants: Iterable[Variant], store: Store) -> dict[str, np.ndarray]:
    """State that no step has made yet is zeros."""
    variables = (x for variant in variants for _, x in variant.executable.entries("variable"))
    value = lambda x: store[x.name] if x.name in store else np.zeros(x.info.shape, x.info.dtype)
    return {x.name: (found := value(x)).view(stored_as(found.dtype)) for x in variables}


def code_digest(network: Network, store: Store, read: Collection[str]) -> str:
    """Of all that is compiled in. Weights fit the code of any export that has the same.

    `read` are the initializers that the code only reads from the file.
    """
    proto, digest = network.proto, hashlib.sha256()
    for message in *network.nodes, *proto.functions, *proto.opset_import:
        digest.update(message.SerializeToString(deterministic=True))
    for name, x in sorted(network.initializers.items()):
        if name not in read and x.size <= SMALL:
            digest.update(repr(x.tolist()).encode() if x.dtype == STRING else bytes_of(store[name]))
    return digest.hexdigest()


def describe(tensors: Tensors, metadata: Metadata) -> WeightsFile:
    header, starts = tensor_files.laid_out(tensors, {**metadata, CHECKSUM: "0" * 8})
    key = f'"{CHECKSUM}": "'.encode()
    stored = (
        Stored(name, starts[name], x.nbytes, tensor_files.described(name, x))
        for name, x in sorted(tensors.items())
    )
    digits = header.index(key) + len(key)
    return WeightsFile(header, digits, tensor_files.first_checksum(metadata), tuple(stored))


def write(stream: BinaryIO, file: WeightsFile, tensors: Tensors, metadata: Metadata) -> None:
    digits = tensor_files.checksum(tensors, metadata).encode()
    stream.write(file.header[: file.digits] + digits + file.header[file.digits + len(digits) :])
    in_order = sorted(file.tensors, key=lambda x: x.start)
    stream.writelines(bytes_of(tensors[x.name]) for x in in_order)
