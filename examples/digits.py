"""Train a small classifier on scikit-learn's digits, and test it on a held-out fifth."""

import sys

import numpy as np
from onnx import TensorProto, helper
from sklearn.datasets import load_digits

import benday
from benday import ops

PIXELS, HIDDEN, CLASSES = 64, 128, 10
EPOCHS, BATCH_SIZE = 20, 32
GOAL = 0.95


def classifier(random: np.random.Generator) -> benday.Model:
    """Any ONNX file would do. This one starts from a graph that has only its input."""
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", PIXELS])
    graph = helper.make_graph([], "digits", [image], [image])
    opsets = [helper.make_opsetid("", 17)]
    model = benday.Model(helper.make_model(graph, opset_imports=opsets, ir_version=8))

    def dense(x, name: str, inputs: int, outputs: int):
        weight = model.weight(f"{name}.weight", random.normal(0, inputs**-0.5, (inputs, outputs)))
        return x @ weight + model.weight(f"{name}.bias", np.zeros(outputs))

    hidden = ops.Relu(dense(model["image"] / 16, "hidden", PIXELS, HIDDEN))
    model.set_outputs({"logits": dense(hidden, "output", HIDDEN, CLASSES)})
    return model


def main() -> None:
    random = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    test, train = np.split(random.permutation(len(labels)), [len(labels) // 5])
    training, held_out = ({"image": images[i], "labels": labels[i]} for i in (train, test))

    steps = EPOCHS * -(-len(train) // BATCH_SIZE)
    optimizer = benday.AdamW(lr=benday.CosineSchedule(1e-2, steps, warmup=20))
    trainer = benday.TrainingSession(classifier(random), benday.CrossEntropy("logits"), optimizer)
    trainer.fit(training, epochs=EPOCHS, batch_size=BATCH_SIZE)

    accuracy = trainer.evaluate(held_out)["accuracy"]
    print(f"accuracy on {len(test)} held-out digits: {accuracy:.1%}")
    if accuracy < GOAL:
        sys.exit(f"error: that is under {GOAL:.0%}")


if __name__ == "__main__":
    main()
