"""The streams: what each model is asked, at which sizes. Importing this imports no engine."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from engines import Call
from numpy.random import Generator
from processes import fresh
from speed import LOSS_TOLERANCE, OUTPUT_TOLERANCE
from workloads import CACHE, LABELS, Feed

Answers = Iterator[list[np.ndarray]]


def one_call(request: Feed, call: Call) -> Answers:
    yield call(request)


@dataclass(frozen=True)
class Stream:
    model: str
    """The function of stream_models.py that writes its files."""
    request: Callable[..., Feed]
    """Draws a request, given a generator and one size from each of `sizes`."""
    count: int
    sizes: tuple[range, ...]
    other_sizes: tuple[int, ...]
    """Those of the request that warms the code cache. The stream does not contain them."""
    answer: Callable[..., Answers] = one_call
    """Makes the calls of one request, given a `Call` for each of `files`."""
    files: tuple[str, ...] = ("model.onnx",)
    optimizer: tuple[str, dict[str, float]] | None = None
    tolerance: float = OUTPUT_TOLERANCE
    adapted: tuple[str, ...] = ()
    """The layers that get adapters, if the step is one of LoRA."""

    @property
    def peer(self) -> str:
        return "pytorch" if self.optimizer else "onnxruntime"

    @property
    def folder(self) -> Path:
        """Named by the code that builds the model, so other requests use the same files."""
        names = "stream_models.py", "torch_models.py"
        sources = "".join(Path(__file__).with_name(name).read_text() for name in names)
        return CACHE / f"{self.model}-{hashlib.sha256(sources.encode()).hexdigest()[:16]}"

    @property
    def path(self) -> str:
        return str(self.folder / "model.onnx")

    def built(self) -> "Stream":
        if not self.folder.exists():
            fresh("stream_models.build", self.model, self.folder)
        return self

    def requests(self) -> list[Feed]:
        random = np.random.default_rng(0)
        drawn = [[int(random.choice(x)) for x in self.sizes] for _ in range(self.count)]
        return [self.request(random, *sizes) for sizes in drawn]

    def other_request(self) -> Feed:
        return self.request(np.random.default_rng(1), *self.other_sizes)


def sentences(random: Generator, batch: int, length: int) -> Feed:
    """Padded to the longest of them, as a tokenizer does."""
    lengths = random.integers(max(3, length // 3), length + 1, batch)
    lengths[random.integers(batch)] = length
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = random.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def labelled_sentences(random: Generator, batch: int, length: int) -> Feed:
    return sentences(random, batch, length) | {LABELS: random.integers(4, size=batch)}


def passages(random: Generator, batch: int, length: int) -> Feed:
    """For next-token loss, which leaves the padding out."""
    ids, mask, _ = sentences(random, batch, length).values()
    return {"input_ids": ids, "attention_mask": mask, LABELS: np.where(mask, ids, -100)}


def words(random: Generator, batch: int, length: int) -> Feed:
    return {"x": random.integers(20000, size=(batch, length))}


def image(random: Generator, height: int, width: int) -> Feed:
    return {"x": random.uniform(-1, 1, (1, 3, height, width)).astype(np.float32)}


def scene(random: Generator, height: int, width: int, objects: int) -> Feed:
    """Bright patches on a dark ground."""
    x = image(random, height, width)["x"] / 20
    for _ in range(objects):
        top, left = random.integers([height - 32, width - 32])
        rows, columns = random.integers(32, 96, 2)
        patch = x[:, :, top : top + rows, left : left + columns]
        patch += random.standard_normal(patch.shape, np.float32)
    return {"x": x}


def phonemes(random: Generator, count: int) -> Feed:
    """Letters with a blank after each, between Piper's marks for the start and the end."""
    ids = np.zeros((1, 2 * count + 3), np.int64)
    ids[0, 0], ids[0, 2:-1:2], ids[0, -1] = 1, random.integers(14, 39, count), 2
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": without_noise}


def text(random: Generator, prompt: int, new: int) -> Feed:
    """The new tokens are fixed, so that both engines are asked the same."""
    ids = random.integers(3, 32000, (1, prompt + new))
    return {"prompt": ids[:, :prompt], "new": ids[:, prompt:]}


def past_names(layers: int, part: str = "") -> list[str]:
    return [f"past_key_values.{i}{part}.{kind}" for i in range(layers) for kind in ("key", "value")]


def generate(request: Feed, decoder: Call) -> Answers:
    """The prompt, and then a token at a time. Each answer is the logits and the whole cache."""
    names, seen = past_names(12), 0
    cache = [np.zeros((1, 3, 0, 64), np.float32)] * len(names)
    for ids in request["prompt"], *request["new"].reshape(-1, 1, 1):
        positions, seen = np.arange(seen, seen + ids.size)[None], seen + ids.size
        mask = np.ones((1, seen), np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        logits, *cache = decoder(feed | dict(zip(names, cache, strict=True)))
        yield [logits, *cache]


def translate(request: Feed, encoder: Call, decoder: Call) -> Answers:
    """Only the first step computes the encoder's part of the cache, so that part is kept."""
    mask = np.ones_like(request["prompt"])
    (states,) = encoder({"input_ids": request["prompt"], "attention_mask": mask})
    own, cross = past_names(6, ".decoder"), past_names(6, ".encoder")
    feed = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    feed |= dict.fromkeys(own + cross, np.zeros((1, 8, 0, 64), np.float32))
    for step, ids in enumerate(request["new"].reshape(-1, 1, 1)):
        logits, *cache = decoder(
            feed | {"input_ids": ids, "use_cache_branch": np.array([step > 0])}
        )
        feed |= zip(own if step else own + cross, cache, strict=False)
        yield [logits, *cache]


def between(least: int, most: int) -> range:
    return range(least, most + 1)


def exactly(size: int) -> range:
    return between(size, size)


GROUPS = {
    "Streams of text, decoding and OCR": {
        "minilm": Stream("minilm", sentences, 150, (between(1, 13), between(5, 110)), (3, 117)),
        "llama": Stream("llama", text, 4, (between(10, 90), exactly(70)), (7, 2), generate),
        "ocr": Stream("ocr", image, 150, (exactly(48), between(320, 900)), (48, 301)),
    },
    "Streams of other families": {
        "unet": Stream("unet", image, 60, (between(96, 288), between(96, 288)), (91, 301)),
        "tagger": Stream("tagger", words, 200, (between(1, 16), between(5, 100)), (3, 107)),
        "detector": Stream(
            "detector",
            scene,
            250,
            (between(320, 800), between(320, 800), between(0, 6)),
            (301, 811, 3),
        ),
        # It magnifies its encoder's rounding: ONNX Runtime is up to 1.1e-3 from float64 on these.
        "piper": Stream("piper", phonemes, 20, (between(10, 80),), (9,), tolerance=2e-3),
        "t5": Stream(
            "t5",
            text,
            10,
            (between(10, 90), exactly(40)),
            (7, 3),
            translate,
            files=("encoder.onnx", "model.onnx"),
        ),
    },
    "Streams of training steps": {
        "train-minilm": Stream(
            "classifier",
            labelled_sentences,
            30,
            (range(5, 9, 3), between(12, 100)),
            (6, 107),
            optimizer=("AdamW", {"lr": 2e-5}),
            tolerance=LOSS_TOLERANCE,
        ),
    },
    "Streams of LoRA steps": {
        "lora-minilm": Stream(
            "adapted_classifier",
            labelled_sentences,
            100,
            (range(5, 9, 3), between(12, 100)),
            (6, 107),
            optimizer=("AdamW", {"lr": 2e-4}),
            tolerance=LOSS_TOLERANCE,
            adapted=("query", "value"),
        ),
        "lora-distilgpt2": Stream(
            "adapted_decoder",
            passages,
            30,
            (range(3, 6), between(12, 100)),
            (2, 107),
            optimizer=("AdamW", {"lr": 2e-4}),
            tolerance=LOSS_TOLERANCE,
            adapted=("c_attn",),
        ),
    },
}
STREAMS = {name: stream for group in GROUPS.values() for name, stream in group.items()}
