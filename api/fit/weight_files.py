"""Weights as a plain safetensors file, which other tools read and write too."""

import os
from collections.abc import Mapping

import numpy as np

from ...support.arguments import as_array
from ...support.errors import ModelError, quoted
from ...support.files import FilePath
from ...support.stored import OpenFile
from ...support.tensor_files import write_safetensors
from ..training.trainer import Trainer
from .checkpoint_format import FORMAT


def save_weights(trainer: Trainer, path: FilePath) -> None:
    """A matrix that an exporter renamed gets PyTorch's name and layout."""
    if trainer.ranks.rank:
        return
    store, parameters = trainer.engine.store, trainer.parameters
    renamed = {tie.source for tie in parameters.matrices.values()}
    with trainer.engine.exclusive():
        trainer.require_finite(path)
        tensors = {name: store[name] for name in trainer.weights if name not in renamed}
        for name, tie in parameters.matrices.items():
            tensors[name] = store[tie.source].T if tie.is_transposed else store[tie.source]
        write_safetensors(path, tensors, {"format": "pt"})


def load_weights(trainer: Trainer, path: FilePath, *, strict: bool) -> None:
    from safetensors import SafetensorError, safe_open

    OpenFile(path := os.fspath(path))  # It says why a file cannot be read.
    try:
        with safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("format") == FORMAT:
                raise ModelError(f"{path} is a checkpoint: open it with load_checkpoint")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, AttributeError, TypeError) as error:
        raise ModelError(f"{path} is damaged, or is no safetensors file: {error}") from None
    known = {name: x for name, x in tensors.items() if name in trainer.weights}
    unknown = [
        name for name, x in tensors.items() if name not in known and x.dtype.kind not in "biu"
    ]
    missing = trainer.weights.uncovered(known)
    if not known or (strict and (unknown or missing)):
        raise ModelError(
            f"{path} does not fit the model. It lacks {quoted(missing)}, and the model lacks "
            f"{quoted(unknown)}" + "; strict=False takes the rest" * bool(known)
        )
    assign(trainer, known, path)


def assign(trainer: Trainer, tensors: Mapping[str, np.ndarray], label: str) -> None:
    """Nothing changes until all of it has been checked."""
    converted = {}
    for name, x in tensors.items():
        if x.shape != (own := trainer.weights[name]).shape:
            raise ModelError(f'{label} has "{name}" as {list(x.shape)}, not {list(own.shape)}')
        converted[name] = as_array(x, own.dtype, f'"{name}" in {label}')
    with trainer.engine.exclusive():
        for name, x in converted.items():
            trainer.weights[name] = x
