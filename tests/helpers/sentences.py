"""A small transformer that tags tokens. As a script, it trains with a given checkpoint."""

import sys

import numpy as np
from oracle import make_model
from trainers import Layers, trainer

import benday

WORDS, WIDTH, TAGS = 11, 24, 5


def tagger(rows="rows", length="length", weights=None, *, dropout=False):
    net = Layers()
    op = net.op
    x = op("Gather", net.weight(WORDS, WIDTH, scale=1), "x")
    for layer in "ab":
        q, k, v = (op("MatMul", x, net.weight(WIDTH, WIDTH)) for _ in "qkv")
        scores = op("MatMul", q, op("Transpose", k, perm=[0, 2, 1]))
        scores = op("Mul", scores, net.constant(np.float32(WIDTH**-0.5)))
        x = op("Add", x, op("MatMul", op("Softmax", scores), v))
        x = op("LayerNormalization", x, net.weight(WIDTH, scale=1), net.weight(WIDTH))
        x = op("Tanh", net.dense(x, WIDTH, WIDTH, layer))
        x = net.dropout(x) if dropout else x
    net.dense(x, WIDTH, TAGS, "head", output="logits")
    inputs = {"x": ("i8", [rows, length])}
    return make_model(net.nodes, inputs, ["logits"], net.weights | (weights or {}))


def tokens(rows, length):
    random = np.random.default_rng([rows, length])
    return {
        "x": random.integers(0, WORDS, (rows, length)),
        "labels": random.integers(0, TAGS, (rows, length)),
    }


def fit(checkpoint):
    def batches(epoch):
        return [tokens(*size) for size in np.random.default_rng(epoch).integers(1, [6, 40], (7, 2))]

    session = trainer(tagger(dropout=True), benday.AdamW(0.01), threads=2, seed=3)
    settings = {"checkpoint": checkpoint, "checkpoint_every": 1, "resume": True}
    session.fit(batches, epochs=30, progress=False, **settings)
    return session


if __name__ == "__main__":
    fit(sys.argv[1])
