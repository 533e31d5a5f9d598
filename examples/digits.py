"""Train a small classifier on scikit-learn's digits, and test it on a held-out fifth."""

import sys

import numpy as np
from sklearn.datasets import load_digits

import benday
from benday import nn, ops

PIXELS, HIDDEN, CLASSES = 64, 128, 10
EPOCHS, BATCH_SIZE = 20, 32
GOAL = 0.95


def classifier() -> benday.Model:
    """Any ONNX file would do. This model is built from nothing."""
    model = benday.Model()
    image = model.input("image", np.float32, ["batch", PIXELS])
    hidden = ops.Relu(nn.linear(image / 16, HIDDEN, "hidden"))
    model.set_outputs({"logits": nn.linear(hidden, CLASSES, "output")})
    return model


def main() -> None:
    random = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    test, train = np.split(random.permutation(len(labels)), [len(labels) // 5])
    training, held_out = ({"image": images[i], "labels": labels[i]} for i in (train, test))

    optimizer = benday.AdamW(lr=benday.CosineSchedule(1e-2, warmup=20))
    trainer = benday.TrainingSession(classifier(), benday.CrossEntropy("logits"), optimizer)
    trainer.fit(training, epochs=EPOCHS, batch_size=BATCH_SIZE)

    accuracy = trainer.evaluate(held_out)["accuracy"]
    print(f"accuracy on {len(test)} held-out digits: {accuracy:.1%}")
    if accuracy < GOAL:
        sys.exit(f"error: that is under {GOAL:.0%}")


if __name__ == "__main__":
    main()
