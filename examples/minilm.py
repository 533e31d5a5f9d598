"""Fine-tune the published MiniLM file to tell praise from complaint, with a head added to it.

Needs: pip install huggingface_hub tokenizers onnxruntime
"""

import argparse
import itertools

import numpy as np
from checks import require_agreement, require_progress
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import benday

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZE = 16

THINGS = ["film", "soup", "hotel", "concert", "lecture", "novel", "bicycle", "garden"]
VERDICTS = [
    ["dreadful", "dull", "a waste of money", "not good at all", "worse than I had feared"],
    ["splendid", "charming", "worth every penny", "not bad at all", "better than I had hoped"],
]
FRAMES = [
    "The {} was {}.",
    "I must say that the {} was {}.",
    "My sister, who is rarely wrong about such things, told me that the {} was {}.",
]


def batches_of(examples: list[tuple[str, int]], tokenizer: Tokenizer) -> list[dict]:
    """Sentences of like length go together. That leaves little padding."""
    tokenizer.enable_padding()
    examples, batches = sorted(examples, key=lambda example: len(example[0])), []
    for start in range(0, len(examples), BATCH_SIZE):
        texts, labels = zip(*examples[start : start + BATCH_SIZE], strict=True)
        encoded = tokenizer.encode_batch(texts)
        batches.append(
            {
                "input_ids": np.array([text.ids for text in encoded]),
                "attention_mask": np.array([text.attention_mask for text in encoded]),
                "token_type_ids": np.array([text.type_ids for text in encoded]),
                "labels": np.array(labels),
            }
        )
    return batches


def with_head(path: str, random: np.random.Generator) -> benday.Model:
    model = benday.Model(path)
    mask = model["attention_mask"][:, :, None]
    mean = (model["last_hidden_state"] * mask).sum(1) / mask.sum(1)
    weight = model.weight("head.weight", random.normal(0, 0.02, (384, len(VERDICTS))))
    model.set_outputs(
        {"logits": mean @ weight + model.weight("head.bias", np.zeros(len(VERDICTS)))}
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help=f"by default, the file of {REPOSITORY}")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("-o", "--output", default="minilm-tuned.onnx")
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    examples = [
        (frame.format(thing, verdict), label)
        for label, verdicts in enumerate(VERDICTS)
        for frame, thing, verdict in itertools.product(FRAMES, THINGS, verdicts)
    ]
    random.shuffle(examples)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    held_out, training = batches_of(examples[:48], tokenizer), batches_of(examples[48:], tokenizer)

    schedule = benday.LinearSchedule(2e-4, arguments.epochs * len(training), warmup=4)
    trainer = benday.TrainingSession(
        with_head(arguments.model or hf_hub_download(REPOSITORY, "onnx/model.onnx"), random),
        loss=benday.CrossEntropy("logits"),
        optimizer=benday.AdamW(lr=schedule, max_grad_norm=1.0),
        frozen=["embeddings.*"],
    )

    def shuffled(epoch: int) -> list[dict]:
        return [training[i] for i in np.random.default_rng(epoch).permutation(len(training))]

    before = trainer.evaluate(held_out)
    trainer.fit(shuffled, epochs=arguments.epochs)
    require_progress(before, trainer.evaluate(held_out))
    trainer.save(arguments.output)
    require_agreement(trainer, arguments.output, held_out[0])


if __name__ == "__main__":
    main()
