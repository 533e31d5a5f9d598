"""Teach the published MiniLM file three classes of message, of which two are rare.

Needs: pip install huggingface_hub tokenizers
"""

import itertools

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import benday
from benday import nn

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
THINGS = ["film", "soup", "hotel", "concert", "lecture", "novel", "bicycle", "garden"]
SENTENCES = {
    "complaint": ["The {} was dreadful.", "What a waste of money that {} was.", "I hated the {}."],
    "praise": [
        f"{opening} {{}} was {verdict}."
        for opening in ("The", "I must say that the", "My sister tells me that the")
        for verdict in ("splendid", "charming", "worth every penny", "not bad at all", "a joy")
    ],
    "question": ["How much is the {}?", "Where can I find the {}?", "Was the {} any good?"],
}


def messages(things: list[str]) -> dict[str, list]:
    """Templates stand in for a real data set. Each row has its own number of tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    rows = [
        (tokenizer.encode(sentence.format(thing)), label)
        for label, sentences in SENTENCES.items()
        for sentence, thing in itertools.product(sentences, things)
    ]
    return {
        "input_ids": [text.ids for text, _ in rows],
        "token_type_ids": [text.type_ids for text, _ in rows],
        "labels": [label for _, label in rows],
    }


training, test = messages(THINGS[:6]), messages(THINGS[6:])

model = benday.Model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
pooled = nn.mean_pool(model["last_hidden_state"], model["attention_mask"])
model.set_outputs({"logits": nn.linear(nn.dropout(pooled, 0.1), 3, "head")})
loss = benday.CrossEntropy("logits", weight=[5, 1, 5])
trainer = benday.TrainingSession(model, loss, lora=benday.LoRA(r=8))
trainer.fit(training, validation=0.2, epochs=10, metrics=["f1"], keep_best="loss", patience=2)
trainer.save("classifier.onnx")

print("on things that it has not seen:", trainer.evaluate(test, metrics=["f1"]))
print("the last is a", trainer.classes[np.argmax(trainer.predict(test)[-1])])
