"""Tokens per second of the 4-bit decoder, beside llama.cpp on a model of the same sizes.

It needs `llama-bench` on the PATH. Its Q4_0 also has blocks of 32, with scales of 16 bits.
"""

import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measuring import THREADS, Effort, Tables, seconds_of
from processes import empty_code_cache, fresh
from quantised_files import QUANTISED_STREAMS
from stream_requests import generate, text
from streams import open_stream

PROMPT, NEW = 50, 70
LAYERS, WIDTH, HIDDEN, HEADS, SHARED_HEADS, WORDS = 12, 576, 1536, 9, 3, 49152


def write_gguf(path: Path) -> None:
    import gguf

    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(SHARED_HEADS)
    writer.add_context_length(2048)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")
    square, narrow = (WIDTH, WIDTH), (WIDTH // HEADS * SHARED_HEADS, WIDTH)
    layer = {"attn_q": square, "attn_k": narrow, "attn_v": narrow, "attn_output": square}
    layer |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    shapes = {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH), "output_norm": (WIDTH,)}
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType["Q4_0" if len(shape) > 1 else "F32"]
        values = random.standard_normal(shape, np.float32) / 50
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_rates(path: Path) -> list[float]:
    """For the prompt, and for the tokens after it."""

    def rate(*sizes: object) -> float:
        command = map(str, ["llama-bench", "-m", path, "-t", THREADS, "-o", "json", *sizes])
        (test,) = json.loads(subprocess.run(list(command), capture_output=True, check=True).stdout)
        return statistics.median(test["samples_ts"])

    return [rate("-p", PROMPT, "-n", 0), rate("-p", 0, "-n", NEW, "-d", PROMPT)]


def session_rates(engine: str) -> list[float]:
    (decoder,), rates = open_stream(engine, QUANTISED_STREAMS["llama"]), []
    for seed in range(5):
        steps = generate(text(np.random.default_rng(seed), PROMPT, NEW), decoder)
        prompt = seconds_of(next, steps)
        rates.append([PROMPT / prompt, NEW / sum(seconds_of(next, steps) for _ in range(NEW))])
    return np.median(rates, axis=0).tolist()


def measure(effort: Effort) -> Tables:
    QUANTISED_STREAMS["llama"].built()
    rates: dict[str, list[list[float]]] = {"benday": [], "onnxruntime": []}
    with tempfile.TemporaryDirectory() as folder, empty_code_cache() as cache:
        if shutil.which("llama-bench"):
            write_gguf(path := Path(folder, "model.gguf"))
            rates["llama.cpp"] = []
        for _ in range(effort.rounds):
            for engine, found in rates.items():
                if engine == "llama.cpp":
                    found.append(llama_cpp_rates(path))
                else:
                    found.append(fresh("llama_cpp.session_rates", engine, environment=cache))
    best = {engine: np.max(found, axis=0).tolist() for engine, found in rates.items()}
    rows = [{"Engine": x, "Prompt": prompt, "Decoding": new} for x, (prompt, new) in best.items()]
    return {"Tokens per second with 4-bit weights": rows}
