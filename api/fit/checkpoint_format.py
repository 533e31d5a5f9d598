"""The checkpoint file: safetensors, with what is no tensor as JSON in its metadata."""

from __future__ import annotations

import json
import os
from array import array
from dataclasses import dataclass

import numpy as np

from ...support.errors import ModelError, ResourceError
from ...support.files import FilePath
from ...support.stored import OpenFile
from ...support.tensor_files import CHECKSUM, checksum, write_safetensors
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


def contents_of(checkpoint: Checkpoint) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors, and the metadata but for its checksum."""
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
    return tensors, metadata


def write_checkpoint(path: FilePath, checkpoint: Checkpoint) -> None:
    tensors, metadata = contents_of(checkpoint)
    write_safetensors(path, tensors, metadata | {CHECKSUM: checksum(tensors, metadata)})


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
        if metadata.pop(CHECKSUM, None) != checksum(tensors, metadata):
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
