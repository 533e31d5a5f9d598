"""Adapters in PEFT's form: a folder with their settings as JSON, and their weights."""

import json
import math
import os
from pathlib import Path

import numpy as np

from ...support.errors import InputError, ModelError, ResourceError, UnsupportedError, quoted
from ...support.files import FilePath, atomic_write
from ..training.lora import Adapters
from ..training.trainer import Trainer
from .weight_files import assign

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."
_OTHER_METHODS = "use_dora", "lora_bias", "rank_pattern", "alpha_pattern", "layer_replication"
"""Settings with which the same weights would mean something else."""


def _adapters(trainer: Trainer) -> Adapters:
    if trainer.adapters is None:
        raise InputError("this session has no adapters: create it with lora=benday.LoRA(...)")
    return trainer.adapters


def save_adapter(trainer: Trainer, folder: FilePath) -> None:
    """Other weights that are trained, such as a new head, go with the adapters."""
    from safetensors.numpy import save

    adapters = _adapters(trainer)
    if trainer.ranks.rank:
        return
    others = [name for name in trainer.trainable if name not in adapters.names]
    with trainer.engine.exclusive():
        trainer.require_finite(folder)
        tensors = {PREFIX + name: trainer.weights[name] for name in (*adapters.names, *others)}
    config = {
        "peft_type": "LORA",
        "r": int(adapters.lora.r),
        "lora_alpha": float(adapters.lora.alpha),
        "lora_dropout": float(adapters.lora.dropout),
        "target_modules": sorted({layer.module for layer in adapters.layers}),
        "modules_to_save": sorted({name.rpartition(".")[0] or name for name in others}) or None,
    }
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise ResourceError(f"cannot write {os.fspath(folder)}: {error.strerror}") from None
    with atomic_write(Path(folder, CONFIG)) as text, atomic_write(Path(folder, WEIGHTS)) as data:
        text.write(json.dumps(config, indent=2).encode())
        data.write(save(tensors, metadata={"format": "pt"}))


def load_adapter(trainer: Trainer, folder: FilePath) -> None:
    """Nothing changes until all of it has been checked."""
    adapters, weights, label = _adapters(trainer), trainer.weights, os.fspath(folder)
    scale, stored = _read(label)
    if not math.isclose(scale, adapters.lora.scale):
        raise ModelError(
            f"{label} is scaled by alpha / r = {scale:g}, and this session's adapters by "
            f"{adapters.lora.scale:g}: create it with the same r and alpha"
        )
    tensors = {name.removeprefix(PREFIX): x for name, x in stored.items()}
    if unknown := [name for name in tensors if name not in weights]:
        raise ModelError(f"{label} has {quoted(unknown)}, which this session lacks")
    if missing := [name for name in adapters.names if name not in tensors]:
        raise ModelError(f"{label} lacks {quoted(missing)}: give LoRA the same targets")
    assign(trainer, tensors, label)


def _read(folder: str) -> tuple[float, dict[str, np.ndarray]]:
    """The scale of the update, and the weights."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        config = json.loads(Path(folder, CONFIG).read_bytes())
        unsupported = [name for name in _OTHER_METHODS if config.get(name)]
        if config["peft_type"] != "LORA" or unsupported:
            raise UnsupportedError(f"{folder} uses {(unsupported or [config['peft_type']])[0]}")
        rank = math.sqrt(config["r"]) if config.get("use_rslora") else config["r"]
        return config["lora_alpha"] / rank, load_file(Path(folder, WEIGHTS))
    except OSError as error:
        raise ModelError(f"cannot read the adapter in {folder}: {error}") from None
    except (SafetensorError, ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as x:
        raise ModelError(f"{folder} holds a damaged adapter: {x!r}") from None
