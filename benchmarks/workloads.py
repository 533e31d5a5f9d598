"""What is measured, and where its files are kept. Importing this imports no engine."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "benday-benchmarks"
CHECKED_STEPS = 20
"""A training workload has this many batches, and its losses on them are compared."""
LABELS = "labels"

Feed = dict[str, np.ndarray]


class Input(NamedTuple):
    shape: tuple[int, ...]
    integers: range | None = None
    """Without it, the values are normally distributed floats."""

    def draw(self, random: np.random.Generator) -> np.ndarray:
        if self.integers is None:
            return random.standard_normal(self.shape, np.float32)
        return random.integers(self.integers.start, self.integers.stop, self.shape)


@dataclass(frozen=True)
class Workload:
    model: str
    """Its name in torch_models.py."""
    inputs: dict[str, Input]
    settings: dict[str, Any] = field(default_factory=dict)
    optimizer: tuple[str, dict[str, float]] | None = None
    """For training: a class name and arguments that Benday and PyTorch share."""
    dynamo: bool = False
    download: tuple[str, str] | None = None
    """The repository and path of a published ONNX file, which takes the place of an export."""

    @property
    def peer(self) -> str:
        return "pytorch" if self.optimizer else "onnxruntime"

    @property
    def folder(self) -> Path:
        """Named by the definition, so that changing a workload builds it again."""
        sources = (Path(__file__).with_name(x).read_text() for x in ("torch_models.py", "build.py"))
        return CACHE / hashlib.sha256(repr((self, *sources)).encode()).hexdigest()[:16]

    @property
    def path(self) -> str:
        return str(self.folder / "model.onnx")

    def feed(self, seed: int = 0) -> Feed:
        random = np.random.default_rng(seed)
        return {name: input.draw(random) for name, input in self.inputs.items()}

    def batches(self) -> list[Feed]:
        return [self.feed(seed) for seed in range(CHECKED_STEPS if self.optimizer else 1)]


def published(kind: str, repository: str, inputs: dict[str, Input], *, dynamo=False, **settings):
    settings = {"kind": kind, "repository": repository, "inputs": list(inputs), **settings}
    return Workload("Published", inputs, settings, dynamo=dynamo)


def minilm(batch: int, length: int) -> Workload:
    values = {"input_ids": range(30000), "attention_mask": range(1, 2), "token_type_ids": range(1)}
    inputs = {name: Input((batch, length), integers) for name, integers in values.items()}
    repository, outputs = "sentence-transformers/all-MiniLM-L6-v2", ["last_hidden_state"]
    twin = published("AutoModel", repository, inputs, outputs=outputs)
    download = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    return Workload(twin.model, inputs, twin.settings, download=download)


def floats(*shape: int) -> dict[str, Input]:
    return {"x": Input(shape)}


def labelled(*shape: int, classes: int = 10) -> dict[str, Input]:
    return floats(*shape) | {LABELS: Input(shape[:1], range(classes))}


def language_model(layers: int) -> Workload:
    tokens = Input((8, 128), range(4096))
    return Workload("Transformer", {"x": tokens, LABELS: tokens}, {"layers": layers}, ADAMW)


ADAM, ADAMW = ("Adam", {"lr": 1e-3}), ("AdamW", {"lr": 1e-3})
MOMENTUM = "SGD", {"lr": 0.01, "momentum": 0.9}
IMAGE = Input((1, 3, 224, 224))

GROUPS = {
    "Inference": {
        "mlp": Workload("mlp", floats(64, 784)),
        "resnet50": published(
            "AutoModelForImageClassification", "microsoft/resnet-50", {"pixel_values": IMAGE}
        ),
        "minilm-b1": minilm(1, 128),
        "minilm-b8": minilm(8, 128),
        "distilgpt2": published(
            "AutoModelForCausalLM",
            "distilbert/distilgpt2",
            {"input_ids": Input((1, 64), range(50000))},
            dynamo=True,
            use_cache=False,
        ),
    },
    "Training": {
        "train-mlp": Workload("mlp", labelled(64, 784), optimizer=ADAM),
        "train-cnn": Workload("resnet8", labelled(32, 3, 32, 32), optimizer=MOMENTUM),
        "train-transformer": language_model(4),
    },
    "Other families": {
        "vit": Workload("VisionTransformer", {"x": IMAGE}, dynamo=True),
        "long-encoder": Workload("Encoder", floats(1, 2048, 256)),
        "depthwise": Workload("depthwise_cnn", {"x": IMAGE}),
        "train-depthwise": Workload(
            "depthwise_cnn",
            labelled(32, 3, 64, 64),
            {"widths": (32, 64, 64, 128, 128), "classes": 10},
            MOMENTUM,
        ),
        "unet": Workload("unet", floats(1, 3, 128, 128)),
        "lstm": Workload("Tagger", floats(8, 100, 128)),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
