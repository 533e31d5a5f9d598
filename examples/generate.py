"""Continue a text greedily, with a decoder that has a key-value cache.

Needs: pip install huggingface_hub tokenizers
Other decoders: optimum-cli export onnx --model REPOSITORY FOLDER
"""

import argparse
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import benday

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAST, PRESENT = "past_key_values.", "present."


def generate(session: benday.InferenceSession, prompt: list[int]) -> Iterator[int]:
    """The first call reads the prompt. Each later one reads a token, and the cache of the rest."""
    shapes = {port.name: port.shape for port in session.get_inputs()}
    cache = {
        name: np.zeros((1, shape[1], 0, shape[3]), np.float32)
        for name, shape in shapes.items()
        if name.startswith(PAST)
    }
    outputs = ["logits", *(name.replace(PAST, PRESENT) for name in cache)]
    tokens, seen = prompt, 0
    while True:
        total = seen + len(tokens)
        known = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
            "use_cache_branch": np.array([seen > 0]),
            **cache,
        }
        logits, *present = session.run(outputs, {name: known[name] for name in shapes})
        cache = dict(zip(cache, present, strict=True))
        tokens, seen = [int(logits[0, -1].argmax())], total
        yield tokens[0]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="by default, the repository's onnx/model.onnx")
    parser.add_argument("--repository", default=REPOSITORY, help="has the tokenizer")
    parser.add_argument("--prompt", default="The three primary colours are")
    parser.add_argument("--tokens", type=int, default=50, help="the most to add (default 50)")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(arguments.repository, "tokenizer.json"))
    config = json.loads(Path(hf_hub_download(arguments.repository, "config.json")).read_text())
    if not (prompt := tokenizer.encode(arguments.prompt).ids):
        parser.error("the prompt is empty")
    path = arguments.model or hf_hub_download(arguments.repository, "onnx/model.onnx")
    tokens = generate(benday.InferenceSession(path), prompt)

    # A character may take several tokens, so the stream holds text back until it is whole.
    text = DecodeStream(prompt)
    print(arguments.prompt, end="", flush=True)
    for token in itertools.islice(tokens, arguments.tokens):
        if token in np.ravel(config["eos_token_id"]):
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
