"""Puts three models through each of ONNX Runtime's tools, and compares the engines on the results.

Rounding moves some values of a quantised file to the next code, in any two engines. So the
difference is given beside the noise: how far ONNX Runtime on that file is from the float model.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import quantisers
from measuring import Row, relative_error
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from processes import built
from report import table
from speed import OUTPUT_TOLERANCE
from stream_requests import STREAMS, past_names, sentences
from workloads import WORKLOADS, Feed

import benday

LEVELS = onnxruntime.GraphOptimizationLevel
UNSIGNED = quantization.QuantType.QUInt8
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
KOKORO_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"
"""Magnitudes and phases. In a bin that is real, rounding chooses between the phases pi and -pi."""
PHONEMES = 0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0


def prompt(random: np.random.Generator, cached: int, new: int) -> Feed:
    cache = {name: random.standard_normal((1, 3, cached, 64), "f4") for name in past_names(12)}
    return cache | {
        "input_ids": random.integers(3, 32000, (1, new)),
        "attention_mask": np.ones((1, cached + new), np.int64),
        "position_ids": np.arange(cached, cached + new)[None],
    }


def subject(name: str) -> tuple[str, str, list[Feed]]:
    """The file, the transformers optimiser's name for its kind, and some feeds."""
    random = np.random.default_rng(0)
    if name == "minilm":
        feeds = [sentences(random, 3, 23), sentences(random, 1, 41)]
        return STREAMS[name].built().path, "bert", feeds
    if name == "llama":
        return STREAMS[name].built().path, "gpt2", [prompt(random, 5, 19), prompt(random, 24, 1)]
    return built(WORKLOADS[name]).path, "vit", [WORKLOADS[name].feed()]


def in_onnxruntime(path: str | bytes, level=LEVELS.ORT_DISABLE_ALL, saved: str = ""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, saved
    options.log_severity_level = 3
    # Without VNNI, its quicker 8-bit products overflow.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


def transformers_optimiser(source: str, target: str, kind: str, feeds: list[Feed]) -> None:
    optimizer.optimize_model(source, kind, opt_level=0).save_model_to_file(target)


def saved_graph(source: str, target: str, kind: str, feeds: list[Feed]) -> None:
    in_onnxruntime(source, LEVELS.ORT_ENABLE_EXTENDED, target)


def dynamic(source: str, target: str, kind: str, feeds: list[Feed]) -> None:
    quantisers.dynamic(source, target, feeds, op_types_to_quantize=None, weight_type=UNSIGNED)


def static(form, source: str, target: str, kind: str, feeds: list[Feed]) -> None:
    # The masks of transformers hold the lowest float, which no scale can serve.
    types = None if kind == "vit" else ["MatMul", "Gather", "Sigmoid"]
    settings = {"op_types_to_quantize": types, "weight_type": UNSIGNED, "per_channel": False}
    quantisers.static(source, target, feeds, form, **settings)


def four_bits(source: str, target: str, kind: str, feeds: list[Feed]) -> None:
    quantisers.four_bits(source, target, feeds)


TOOLS: dict[str, Callable[..., None]] = {
    "transformers optimiser": transformers_optimiser,
    "saved graph": saved_graph,
    "dynamic": dynamic,
    "static, QDQ": partial(static, quantization.QuantFormat.QDQ),
    "static, QOperator": partial(static, quantization.QuantFormat.QOperator),
    "4 bits": four_bits,
}


def first_outputs(session, feeds: list[Feed]) -> np.ndarray:
    types = {x.name: "i4" if x.type == "tensor(int32)" else None for x in session.get_inputs()}
    typed = ({name: np.asarray(feed[name], kind) for name, kind in types.items()} for feed in feeds)
    return np.concatenate([session.run(None, feed)[0].ravel() for feed in typed])


def judged(name: str, tool: str, model: onnx.ModelProto, error: float, noise: float) -> Row:
    nodes = model.graph.node
    return {
        "Model": name,
        "Tool": tool,
        "Difference": error,
        "Noise": noise,
        "Agrees": error <= max(noise, OUTPUT_TOLERANCE),
        "ONNX Runtime's ops": " ".join(sorted({node.op_type for node in nodes if node.domain})),
    }


def compare(name: str) -> list[Row]:
    source, kind, feeds = subject(name)
    exact, rows = first_outputs(in_onnxruntime(source), feeds), []
    for tool, write in TOOLS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(source, path := str(Path(folder, "model.onnx")), kind, feeds)
            sessions = benday.InferenceSession(path), in_onnxruntime(path)
            ours, theirs = (first_outputs(session, feeds) for session in sessions)
            errors = relative_error(ours, theirs), relative_error(theirs, exact)
            rows.append(judged(name, tool, onnx.load(path), *errors))
    return rows


def kokoro() -> list[Row]:
    """One code that rounds the other way changes all the speech after it, and its length.

    So both engines get ONNX Runtime's values wherever the model quantises, and each stretch
    between two such places is compared. The noise is what quantising does to those values.
    """
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download(KOKORO, "onnx/model_quantized.onnx"))
    graph, style = model.graph, np.random.default_rng(0).standard_normal((1, 256), "f4") / 10
    feed = {"input_ids": np.array([PHONEMES]), "style": style, "speed": np.ones(1, "f4")}
    nodes = [node for node in graph.node if node.op_type.startswith("DynamicQuantize")]
    names = list(dict.fromkeys(node.input[0] for node in nodes))
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    _, *values = theirs = in_onnxruntime(model.SerializeToString()).run(None, feed)
    for node in nodes:
        node.input[0] += "/given"
    for name, x in zip(names, values, strict=True):
        feed[f"{name}/given"] = x
        graph.input.append(onnx.helper.make_tensor_value_info(f"{name}/given", 1, x.shape))
    ours = benday.InferenceSession(model).run(None, feed)
    spectrum = 1 + names.index(KOKORO_SPECTRUM)
    for outputs in ours, theirs:
        magnitudes, phases = np.split(outputs[spectrum], 2, axis=1)
        outputs[spectrum] = magnitudes * np.exp(1j * phases)
    errors = list(map(relative_error, ours, theirs))
    step = lambda x: (max(x.max(), 0) - min(x.min(), 0)) / 255
    noise = np.median([relative_error(np.round(x / step(x)) * step(x), x) for x in values])
    return [judged("kokoro", "as published", model, max(errors), float(noise))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["minilm", "llama", "resnet50", "kokoro"])
    names = parser.parse_args().names
    rows = [row for name in names for row in (kokoro() if name == "kokoro" else compare(name))]
    print(table(rows))
    sys.exit(not all(row["Agrees"] for row in rows))


if __name__ == "__main__":
    main()
