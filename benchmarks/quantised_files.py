"""Workloads and streams with their model quantised. Importing this imports no engine."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import built, fresh
from stream_requests import STREAMS, Stream
from workloads import WORKLOADS, Workload

CALIBRATION_FEEDS = 8


@dataclass(frozen=True)
class Quantised:
    """It is its source in all but the folder of its file."""

    source: Workload | Stream
    quantiser: str
    """A function of quantisers.py."""

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "source"), name)

    @property
    def folder(self) -> Path:
        code = Path(__file__).with_name("quantisers.py").read_bytes()
        return self.source.folder / f"{self.quantiser}-{hashlib.sha256(code).hexdigest()[:8]}"

    @property
    def path(self) -> str:
        return str(self.folder / "model.onnx")

    def built(self) -> "Quantised":
        if not Path(self.path).exists():
            if isinstance(source := self.source, Stream):
                source, feeds = source.built(), []
            else:
                source, feeds = built(source), list(map(source.feed, range(CALIBRATION_FEEDS)))
            self.folder.mkdir(exist_ok=True)
            unfinished = self.folder / "unfinished.onnx"
            fresh(f"quantisers.{self.quantiser}", source.path, str(unfinished), feeds)
            unfinished.rename(self.path)
        return self


_QUANTISERS = {
    "resnet50": "static",
    "depthwise": "static",
    "minilm-b1": "published_minilm",
    "minilm-b8": "published_minilm",
    "vit": "dynamic",
}
QUANTISED_WORKLOADS = {name: Quantised(WORKLOADS[name], x) for name, x in _QUANTISERS.items()}
QUANTISED_STREAMS = {
    "minilm": Quantised(STREAMS["minilm"], "published_minilm"),
    "llama": Quantised(STREAMS["llama"], "four_bits_for_speed"),
}
