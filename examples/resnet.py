"""Give ResNet-50 a new head, and train only that to read scikit-learn's digits.

Needs an ONNX export of an image classifier, and: pip install scikit-learn onnxruntime
"""

import argparse

import numpy as np
import onnx
from checks import require_agreement, require_progress
from sklearn.datasets import load_digits

import benday

SIDE, CLASSES = 224, 10


def with_new_head(path: str) -> benday.Model:
    """The old head is the last product. `benday inspect` shows it, and the tensor that it reads."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    old_head = [node for node in nodes if node.op_type in ("Gemm", "MatMul")][-1]
    model = benday.Model(path)
    (image,) = model.inputs
    model.set_input_shape(image, ["batch", 3, SIDE, SIDE])
    features = model[old_head.input[0]]
    weight = model.weight("head.weight", np.zeros((features.shape[-1], CLASSES)))
    model.set_outputs({"logits": features @ weight + model.weight("head.bias", np.zeros(CLASSES))})
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--images", type=int, default=96, help="how many to train on")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("-o", "--output", default="resnet-tuned.onnx")
    arguments = parser.parse_args()

    model, digits = with_new_head(arguments.model), load_digits()
    (image,) = model.inputs

    def enlarged(rows: slice) -> dict[str, np.ndarray]:
        grey = np.kron(digits.images[rows] / 8 - 1, np.ones((SIDE // 8, SIDE // 8)))
        return {image: grey[:, None].repeat(3, 1).astype("f4"), "labels": digits.target[rows]}

    held_out, training = enlarged(slice(24)), enlarged(slice(24, 24 + arguments.images))
    trainer = benday.TrainingSession(
        model, benday.CrossEntropy("logits"), benday.AdamW(lr=2e-3), trainable=["head.*"]
    )
    before = trainer.evaluate(held_out, batch_size=8)
    trainer.fit(training, epochs=arguments.epochs, batch_size=8)
    require_progress(before, trainer.evaluate(held_out, batch_size=8))
    trainer.save(arguments.output)
    require_agreement(trainer, arguments.output, enlarged(slice(8)))


if __name__ == "__main__":
    main()
