"""What the fine-tuning examples check at their end."""

import os
import sys

import numpy as np

import benday


def require_progress(before: dict[str, float], after: dict[str, float]) -> None:
    for name in before:
        print(f"held-out {name}: {before[name]:.3f} -> {after[name]:.3f}")
    if not after["loss"] < before["loss"]:
        sys.exit("error: the loss did not fall")


def require_agreement(trainer: benday.TrainingSession, path: str, batch: dict) -> None:
    """The saved file is a plain ONNX model, so ONNX Runtime must give the trainer's logits."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    feed = {port.name: batch[port.name] for port in session.get_inputs()}
    (theirs,), (ours,) = session.run(["logits"], feed), trainer.run(["logits"], feed)
    error = np.abs(ours - theirs).max() / np.abs(ours).max()
    print(f"{path}: ONNX Runtime differs by {error:.1e} of the largest logit")
    if not error < 1e-4:
        sys.exit("error: that is too much")
