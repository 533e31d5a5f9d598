"""Runs a folder of regression cases: python .ci/cases.py FOLDER

Each case is a folder with model.onnx, inputs.npz, expected.npz and case.json (kind, rtol, atol).
A case of the kind "gradient" has an output "loss", and expects "grad/NAME" for some of its weights.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np

import benday

GRADIENT = "grad/"


def compute(model: Path, feed: dict[str, np.ndarray], weights: list[str]) -> dict[str, np.ndarray]:
    session = benday.InferenceSession(model)
    names = [port.name for port in session.get_outputs()]
    found = dict(zip(names, session.run(None, feed), strict=True))
    if weights:
        trainer = benday.TrainingSession(model, "loss", trainable=weights)
        found |= {GRADIENT + name: dw for name, dw in trainer.gradients(feed).items()}
    return found


def check(folder: Path) -> None:
    case = json.loads((folder / "case.json").read_text())
    feed, expected = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    weights = [name.removeprefix(GRADIENT) for name in expected if name.startswith(GRADIENT)]
    assert bool(weights) == (case["kind"] == "gradient")
    found = compute(folder / "model.onnx", feed, weights)
    for name, y in expected.items():
        if y.dtype.kind in "biu":
            np.testing.assert_array_equal(found[name], y, name, strict=True)
        else:
            np.testing.assert_allclose(
                found[name], y, case["rtol"], case["atol"], False, name, strict=True
            )


def passes(folder: Path) -> bool:
    try:
        check(folder)
    except Exception:
        print(f"FAILED {folder.name}\n{traceback.format_exc()}")
        return False
    print(f"passed {folder.name}")
    return True


if __name__ == "__main__":
    folders = [path.parent for root in sys.argv[1:] for path in Path(root).glob("*/case.json")]
    if not folders:
        sys.exit(f"error: no cases were found\n{__doc__}")
    sys.exit(list(map(passes, sorted(folders))).count(False) > 0)
