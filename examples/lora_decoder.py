"""Teach distilgpt2 the manner of a text file with LoRA, and let it write.

Needs: pip install huggingface_hub tokenizers
docs/pytorch.md shows how to export the model.
"""

import argparse
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import benday

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("text", type=Path, help="paragraphs, with empty lines between them")
parser.add_argument("--prompt", default="The")
arguments = parser.parse_args()

tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
paragraphs = (" ".join(x.split()) for x in arguments.text.read_text().split("\n\n"))
rows = [ids[:128] for text in paragraphs if len(ids := tokenizer.encode(text).ids) > 1]

loss = benday.CrossEntropy("logits", labels="input_ids", shift=1)
optimizer = benday.AdamW(benday.CosineSchedule(1e-3, warmup=0.1))
trainer = benday.TrainingSession(arguments.model, loss, optimizer, lora=benday.LoRA(r=8, alpha=16))
training, held_out = {"input_ids": rows[len(rows) // 5 :]}, {"input_ids": rows[: len(rows) // 5]}
print("before:", trainer.evaluate(held_out, batch_size=4, metrics=["perplexity"]))
trainer.fit(training, epochs=3, batch_size=4, validation=held_out, keep_best=True)
print("after:", trainer.evaluate(held_out, batch_size=4, metrics=["perplexity"]))
trainer.save_adapter("adapter")

prompt = tokenizer.encode(arguments.prompt).ids
new = benday.generate(trainer, prompt, max_new_tokens=40, temperature=0.7, top_k=40, seed=0)
print(tokenizer.decode([*prompt, *new]))
