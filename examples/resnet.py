"""Give ResNet-50 a new head, and train only that to read scikit-learn's digits.

Needs an ONNX export of an image classifier, and: pip install scikit-learn onnxruntime
"""

import argparse

import numpy as np
import onnx
from checks import require_agreement, require_progress
from sklearn.datasets import load_digits

import benday

SIDE, CLASSES, HELD_OUT = 224, 10, 24


def enlarged(digits: np.ndarray) -> np.ndarray:
    grey = np.kron(digits / 8 - 1, np.ones((SIDE // 8, SIDE // 8)))
    return grey[:, None].repeat(3, 1).astype(np.float32)


def with_new_head(path: str, sample: np.ndarray) -> benday.Model:
    """The old head is the last product. `benday inspect` shows it, and the tensor that it reads."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    name = [node for node in nodes if node.op_type in ("Gemm", "MatMul")][-1].input[0]
    model = benday.Model(path)
    (image,) = model.inputs
    model.set_input_shape(image, ["batch", 3, SIDE, SIDE])
    # To a trunk trained on photographs all digits look alike, so the head sees how they differ.
    (usual,) = benday.InferenceSession(model).run([name], {image: sample})
    features = (model[name] - usual.mean(0)) / float(usual.std(0).max())
    weight = model.weight("head.weight", np.zeros((usual.shape[1], CLASSES)))
    model.set_outputs({"logits": features @ weight + model.weight("head.bias", np.zeros(CLASSES))})
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--images", type=int, default=96, help="how many to train on")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("-o", "--output", default="resnet-tuned.onnx")
    arguments = parser.parse_args()

    digits = load_digits()
    images = enlarged(digits.images[: arguments.images + HELD_OUT])
    model = with_new_head(arguments.model, images[-16:])
    (image,) = model.inputs
    feed = lambda rows: {image: images[rows], "labels": digits.target[: len(images)][rows]}
    held_out, training = feed(slice(HELD_OUT)), feed(slice(HELD_OUT, None))

    trainer = benday.TrainingSession(
        model, benday.CrossEntropy("logits"), benday.AdamW(lr=0.03), trainable=["head.*"]
    )
    before = trainer.evaluate(held_out, batch_size=8)
    trainer.fit(training, epochs=arguments.epochs, batch_size=8)
    require_progress(before, trainer.evaluate(held_out, batch_size=8))
    trainer.save(arguments.output)
    require_agreement(trainer, arguments.output, feed(slice(8)))


if __name__ == "__main__":
    main()
