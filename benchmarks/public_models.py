"""Exports public models as their users would, and compares Benday's outputs with ONNX Runtime's.

Each is exported with symbolic dimensions where it has any, and is run on two feeds.
"""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from engines import inference_session
from measuring import THREADS, Row, difference
from processes import Failed, empty_code_cache, fresh
from report import table
from speed import OUTPUT_TOLERANCE
from workloads import Feed, Input

SIZES = (
    {"batch": 2, "length": 23, "target": 7, "samples": 12000, "height": 256, "width": 320},
    {"batch": 3, "length": 37, "target": 5, "samples": 9001, "height": 203, "width": 277},
)
"""The symbolic dimensions of each feed. The first is also the exporter's example."""


@dataclass(frozen=True)
class Exported:
    family: str
    kind: str
    repository: str
    inputs: dict[str, Input]
    outputs: tuple[str, ...] = ("logits",)
    dynamo: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        return "dynamo" if self.dynamo else "TorchScript"

    def feed(self, sizes: dict[str, int]) -> Feed:
        random, feed = np.random.default_rng(0), {}
        for name, input in self.inputs.items():
            feed[name] = input._replace(shape=[sizes.get(n, n) for n in input.shape]).draw(random)
        if "attention_mask" in feed:
            feed["attention_mask"][0, -4:] = 0
        return feed

    def loading(self) -> dict[str, Any]:
        return self.settings

    def write(self, path: Path) -> None:
        import torch
        from build import arguments
        from torch_models import Published

        names = list(self.inputs)
        axes = [
            {axis: size for axis, size in enumerate(input.shape) if isinstance(size, str)}
            for input in self.inputs.values()
        ]
        if self.dynamo:
            settings = {"opset_version": 20, "dynamic_shapes": (tuple(axes),)}
        else:
            settings = {"opset_version": 17, "dynamic_axes": dict(zip(names, axes, strict=True))}
        torch.onnx.export(
            Published(self.kind, self.repository, names, self.outputs, **self.loading()).eval(),
            arguments(self.feed(SIZES[0])),
            path,
            input_names=names,
            output_names=list(self.outputs),
            dynamo=self.dynamo,
            **settings,
        )


class Detr(Exported):
    def loading(self) -> dict[str, Any]:
        """The backbone's weights go into the ResNet of transformers: timm needs torchvision."""
        from transformers import AutoConfig, ResNetConfig

        config, names = AutoConfig.from_pretrained(self.repository), {}
        config.backbone_config = ResNetConfig()
        for index, (short, long) in enumerate([("conv", "convolution"), ("bn", "normalization")]):
            names[rf"model\.{short}1\."] = f"model.embedder.embedder.{long}."
            for stage in range(4):
                old, new = rf"layer{stage + 1}\.(\d+)\.", rf"encoder.stages.{stage}.layers.\1."
                names[rf"{old}downsample\.{index}\."] = f"{new}shortcut.{long}."
                names |= {rf"{old}{short}{n + 1}\.": f"{new}layer.{n}.{long}." for n in range(3)}
        return {"config": config, "key_mapping": names}


class Piper:
    """The length of its speech depends on the durations that it predicts."""

    family, origin = "text to speech", "published file"

    def feed(self, sizes: dict[str, int]) -> Feed:
        phonemes = np.random.default_rng(0).integers(3, 60, (1, sizes["length"]))
        without_noise = np.float32([0, 1, 0])
        lengths = np.array([sizes["length"]])
        return {"input": phonemes, "input_lengths": lengths, "scales": without_noise}

    def write(self, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        shutil.copy(hf_hub_download("rhasspy/piper-voices", voice), path)


TEXT = {
    "input_ids": Input(("batch", "length"), range(1000, 30000)),
    "attention_mask": Input(("batch", "length"), range(1, 2)),
}
TARGET = {"decoder_input_ids": Input(("batch", "target"), range(30000))}
NO_CACHE = {"use_cache": False}

MODELS = {
    "distilgpt2": Exported(
        "text generation",
        "AutoModelForCausalLM",
        "distilbert/distilgpt2",
        TEXT,
        dynamo=True,
        settings=NO_CACHE,
    ),
    "distilbert": Exported(
        "text classification",
        "AutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        TEXT,
    ),
    "t5": Exported(
        "translation",
        "AutoModelForSeq2SeqLM",
        "google-t5/t5-small",
        TEXT | TARGET,
        settings=NO_CACHE,
    ),
    "dinov2": Exported(
        "image features",
        "AutoModel",
        "facebook/dinov2-small",
        {"pixel_values": Input(("batch", 3, "height", "width"))},
        ("last_hidden_state",),
    ),
    "detr": Detr(
        "object detection",
        "AutoModelForObjectDetection",
        "facebook/detr-resnet-50",
        {"pixel_values": Input((1, 3, "height", "width"))},
        ("logits", "pred_boxes"),
    ),
    "whisper": Exported(
        "speech to text",
        "AutoModelForSpeechSeq2Seq",
        "openai/whisper-tiny",
        {"input_features": Input(("batch", 80, 3000))} | TARGET,
        dynamo=True,
        settings=NO_CACHE,
    ),
    "wav2vec2": Exported(
        "speech to letters",
        "AutoModelForCTC",
        "facebook/wav2vec2-base-960h",
        {"input_values": Input((1, "samples"))},
    ),
    "piper": Piper(),
}


def write(name: str, path: Path) -> None:
    MODELS[name].write(path)


def compare(name: str, path: Path) -> Row:
    feeds = [MODELS[name].feed(sizes) for sizes in SIZES]
    peer = inference_session("onnxruntime", str(path), THREADS)
    expected = [peer.run(None, feed) for feed in feeds]
    clock, errors = [time.perf_counter()], []
    session = inference_session("benday", str(path), THREADS)
    for feed, outputs in zip(feeds, expected, strict=True):
        errors.append(difference(session.run(None, feed), outputs))
        clock.append(time.perf_counter())
    first, second = np.diff(clock)
    return {"Difference": max(errors), "First result (s)": first, "New shape (s)": second}


def check(name: str, folder: Path) -> Row:
    print(f"{name}...", file=sys.stderr)
    path = folder / f"{name}.onnx"
    row = {"Model": name, "Family": MODELS[name].family, "From": MODELS[name].origin}
    try:
        if not path.exists():
            fresh("public_models.write", name, path)
        with empty_code_cache() as cache:
            row |= fresh("public_models.compare", name, path, environment=cache)
    except Failed as failure:
        print(failure, file=sys.stderr)
    return row | {"Agrees": "yes" if row.get("Difference", np.inf) <= OUTPUT_TOLERANCE else "NO"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the files between runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        rows = [check(name, folder) for name in arguments.names or MODELS]
    print(table(rows))
    sys.exit(any(row["Agrees"] != "yes" for row in rows))


if __name__ == "__main__":
    main()
