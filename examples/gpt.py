"""Fine-tune distilgpt2 on a text file, with next-token loss.

Needs an ONNX export of it without a key-value cache, and:
pip install huggingface_hub tokenizers onnxruntime
"""

import argparse
from pathlib import Path

import numpy as np
from checks import require_agreement, require_progress
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import benday

USUAL_LENGTH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("-o", "--output", default="gpt-tuned.onnx")
    arguments = parser.parse_args()

    model = benday.Model(arguments.model)
    ids = next(iter(model.inputs))
    length = size if isinstance(size := model[ids].shape[1], int) else USUAL_LENGTH
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    tokens = np.array(tokenizer.encode(arguments.text.read_text()).ids)
    rows = tokens[: len(tokens) // length * length].reshape(-1, length)
    np.random.default_rng(0).shuffle(rows)

    def feed(rows: np.ndarray) -> dict[str, np.ndarray]:
        positions = np.broadcast_to(np.arange(length), rows.shape)
        known = {"attention_mask": np.ones_like(rows), "position_ids": positions, ids: rows}
        return {name: known[name] for name in model.inputs}

    held_out, training = map(feed, np.split(rows, [max(len(rows) // 5, 1)]))
    # The labels are the input itself. The causal masks are initializers, but are not trained.
    loss = benday.CrossEntropy("logits", labels=ids, shift=1)
    trainer = benday.TrainingSession(model, loss, benday.AdamW(lr=1e-4, max_grad_norm=1.0))
    print(f"training {len(trainer.trainable)} of {len(trainer.weights)} float initializers")

    before = trainer.evaluate(held_out, batch_size=4)
    trainer.fit(training, epochs=arguments.epochs, batch_size=4)
    require_progress(before, trainer.evaluate(held_out, batch_size=4))
    trainer.save(arguments.output)
    require_agreement(trainer, arguments.output, feed(rows[:1]))


if __name__ == "__main__":
    main()
