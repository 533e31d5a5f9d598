"""The checkpoint file: safetensors, with what is no tensor as JSON in its metadata."""

from __future__ import annotations

import json
import os
import zlib
from array import array
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...support.dtypes import BFLOAT16
from ...support.errors import ModelError, ResourceError
from ...support.files import FilePath, atomic_write
from ...support.stored import OpenFile, bytes_of
from .history import History

FORMAT, VERSION = "benday-checkpoint", 3
STEPS = "History___"


@dataclass
class Checkpoint:
    model: str
    """The `structure` of the model."""
    optimizer: str
    """The kind of state."""
    tensors: dict[str, np.ndarray]
    history: History
    learned: list[str] | None
    """The weights whose values come from training. Version 1 does not say."""
    schedule: str | None
    """Tells the learning rate's schedule from another. Version 1 does not say."""
    frozen: dict[str, str]
    """A digest of each weight that is left out, as it is still what the model's file has."""
    missed: dict[str, int]
    """For a learned weight that was frozen for some of the updates, for how many."""
    encoding: dict[str, str]
    """What a saved model's metadata says of the classes, the features and the images."""
    reassigned: dict[str, list[str]]
    """If `trainable` changed during the run, what was trained "first" and what is "now"."""


def write_checkpoint(path: FilePath, checkpoint: Checkpoint) -> None:
    history = checkpoint.history
    tensors = {**checkpoint.tensors, STEPS: history.table()}
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "model": checkpoint.model,
        "optimizer": checkpoint.optimizer,
        "epochs": json.dumps(history.epochs),
        "order": json.dumps(history.order),
        "learned": json.dumps(checkpoint.learned),
        "schedule": json.dumps(checkpoint.schedule),
        "frozen": json.dumps(checkpoint.frozen),
        "missed": json.dumps(checkpoint.missed),
        "encoding": json.dumps(checkpoint.encoding),
        "reassigned": json.dumps(checkpoint.reassigned),
    }
    write_safetensors(path, tensors, metadata | {"crc32": _checksum(metadata, tensors)})


def write_safetensors(
    path: FilePath, tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str]
) -> None:
    """Tensors go straight from the store to the file. The library would copy them all first."""
    header: dict[str, object] = {"__metadata__": metadata}
    # With the widest types first, every tensor is aligned.
    names, end = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)), 0
    for name in names:
        x = tensors[name]
        kind = "BF" if x.dtype == BFLOAT16 else x.dtype.kind.upper()
        span = [end, end := end + x.nbytes]
        header[name] = {"dtype": f"{kind}{8 * x.itemsize}", "shape": x.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with atomic_write(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(bytes_of(tensors[name]) for name in names)


def read_checkpoint(path: FilePath) -> Checkpoint:
    from safetensors import SafetensorError, safe_open

    OpenFile(path := os.fspath(path))  # It says why a file cannot be read.
    try:
        with safe_open(path, "numpy") as file:
            metadata = dict(file.metadata() or {})
            if metadata.get("format") != FORMAT:
                raise ModelError(f"{path} is a safetensors file, but no checkpoint of Benday's")
            if (version := metadata.get("version")) not in [str(n + 1) for n in range(VERSION)]:
                raise ModelError(
                    f"{path} is a checkpoint of version {version}, "
                    f"and this Benday reads versions up to {VERSION}"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.pop("crc32", None) != _checksum(metadata, tensors):
            raise ValueError("its checksum is wrong")
        steps = array("d", tensors.pop(STEPS).reshape(-1, 2).ravel().tolist())
        history = History(steps, json.loads(metadata["epochs"]), json.loads(metadata["order"]))
        if history.batches_done < 0:
            raise ValueError("its history is inconsistent")
        defaults = {"learned": "null", "schedule": "null"}
        defaults |= dict.fromkeys(["frozen", "missed", "encoding", "reassigned"], "{}")
        newer = (json.loads(metadata.get(key, default)) for key, default in defaults.items())
        return Checkpoint(metadata["model"], metadata["optimizer"], tensors, history, *newer)
    except (SafetensorError, OSError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is damaged, or is no checkpoint: {error}") from None
    except MemoryError:
        raise ResourceError(f"there is not enough memory to read {path}") from None


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, np.ndarray]) -> str:
    crc = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, x in sorted(tensors.items()):
        crc = zlib.crc32(json.dumps([name, x.dtype.name, x.shape]).encode(), crc)
        crc = zlib.crc32(bytes_of(x), crc)
    return f"{crc:08x}"
