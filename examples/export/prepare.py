"""Writes the two models, and some sentences as tokens, into the folder that is named."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import benday
from benday import nn, ops

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEMPLATES = [
    ["The {} was dreadful.", "What a waste of money that {} was.", "I hated the {}."],
    ["The {} was splendid.", "That {} was worth every penny.", "I loved the {}."],
    ["How much is the {}?", "Where can I find the {}?", "Was the {} any good?"],
]
THINGS = {"known.txt": ["film", "soup", "hotel", "concert", "novel"], "new.txt": ["garden"]}

(folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.no_padding()
for name, things in THINGS.items():
    with open(folder / name, "w") as file:
        for label, templates in enumerate(TEMPLATES):
            for sentence in (template.format(x) for x in things for template in templates):
                tokens = tokenizer.encode(sentence).ids
                print(label, len(tokens), *tokens, file=file)

classifier = benday.Model()
embeddings = classifier.input("embeddings", "float32", ["rows", 384])
classifier.set_outputs({"logits": nn.linear(embeddings, len(TEMPLATES), "head")})
classifier.save(folder / "classifier.onnx")

minilm = benday.Model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
pooled = nn.mean_pool(minilm["last_hidden_state"], minilm["attention_mask"])
minilm.set_outputs({"embedding": ops.LpNormalization(pooled, axis=1)})
minilm.save(folder / "minilm.onnx")
