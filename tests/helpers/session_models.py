"""Small models for the tests of sessions, and a way to run code in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from onnx.helper import make_node
from oracle import make_model

FEATURES, HIDDEN, CLASSES = 37, 45, 7


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def weights(seed=0):
    return {
        "w1": normal(FEATURES, HIDDEN, seed=seed) / 6,
        "b1": normal(HIDDEN, seed=seed + 1),
        "w2": normal(HIDDEN, CLASSES, seed=seed + 2) / 6,
    }


def classifier(seed=0, first="first"):
    nodes = [
        make_node("Gemm", ["x", "w1", "b1"], ["sums"], name=first),
        make_node("Relu", ["sums"], ["hidden"], name=f"{first} Relu"),
        make_node("MatMul", ["hidden", "w2"], ["logits"], name="second"),
    ]
    return make_model(nodes, {"x": ("f4", ["batch", FEATURES])}, ["logits"], weights(seed))


def logits(x, seed=0):
    w = weights(seed)
    return np.maximum(x.astype("f8") @ w["w1"] + w["b1"], 0) @ w["w2"]


def batch(rows=6):
    return {"x": normal(rows, FEATURES), "labels": np.arange(rows) % CLASSES}


def counting_loop(**constants):
    """Adds 1 to "x" for as many trips as "trips" says, which is fed unless it is given here."""
    scalar = lambda name, kind: helper.make_tensor_value_info(name, kind, [])
    going, real = TensorProto.BOOL, TensorProto.FLOAT
    body = helper.make_graph(
        [make_node("Add", ["sum", "one"], ["next"]), make_node("Identity", ["go"], ["again"])],
        "body",
        [scalar("i", TensorProto.INT64), scalar("go", going), scalar("sum", real)],
        [scalar("again", going), scalar("next", real)],
    )
    loop = make_node("Loop", ["trips", "yes", "x"], ["y"], body=body)
    inputs = {"trips": ("i8", []), "x": ("f4", [])}
    inputs = {name: kind for name, kind in inputs.items() if name not in constants}
    return make_model([loop], inputs, ["y"], {"one": np.float32(1), "yes": True, **constants})


def run_python(code, *arguments, timeout=180):
    """Returns what the code prints. It can import the modules that the tests share."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"{done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout
