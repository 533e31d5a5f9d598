"""Continue a text greedily, with a decoder that has a key-value cache.

Needs: pip install huggingface_hub tokenizers
Other decoders: optimum-cli export onnx --model REPOSITORY FOLDER
"""

import argparse
import json
from pathlib import Path

import benday

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
    session, stop = benday.InferenceSession(path), config["eos_token_id"]

    # A character may take several tokens, so the stream holds text back until it is whole.
    text = DecodeStream(prompt)
    print(arguments.prompt, end="", flush=True)
    for token in benday.generate(session, prompt, max_new_tokens=arguments.tokens, stop=stop):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
