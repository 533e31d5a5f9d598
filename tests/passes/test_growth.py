"""The compiler's work follows neither an attribute nor, on its stack, the length of a chain."""

import numpy as np
import oracle
import pytest
from compiling import spec_of
from layers import assert_close, like_runtime, node, unit
from one_node import build

import benday
from benday.api.compile.compilation import Compilation
from benday.dialects import functions, step
from benday.dialects.tensor import constant

STRIDED = {
    "transposed": lambda n: build(
        "ConvTranspose", unit(1, 2, 3, 3), unit(2, 3, n + 3, 2 * n), strides=[n, n], pads=[1] * 4
    ),
    "strided": lambda n: build("Conv", unit(1, 2, 3 * n, 3 * n), unit(3, 2, n, 3), strides=[n, n]),
    "dilated": lambda n: build("Conv", unit(1, 2, 3 * n, 99), unit(3, 2, 3, 2), dilations=[n, n]),
    "pooled": lambda n: build(
        "MaxPool", unit(1, 2, 3 * n, 3 * n), kernel_shape=[n, n], strides=[n, n]
    ),
}


def count_ops(model, feed):
    """In a program that gives the result and every gradient."""

    def build_graph(importer):
        y, *inputs = importer.load(["y0", *feed])
        found = functions.gradients((y * y).sum(), inputs, constant(1, y.dtype))
        for name, x in zip(["y0", *feed], [y, *found], strict=True):
            step.output(name, x)

    module = Compilation(spec_of(build_graph, model, feed)).pipeline()
    return len(list(module.walk()))


@pytest.mark.parametrize("name", STRIDED)
def test_the_program_does_not_grow_with_a_stride(name):
    assert count_ops(*STRIDED[name](83)) <= count_ops(*STRIDED[name](37))


@pytest.mark.parametrize("kernel", [1, 4, 7, 9, 14, 17])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [3, 0, 1, 2], [8, 1, 0, 0]])
def test_many_phases_at_once(kernel, pads):
    geometry = {"strides": [7, 5], "pads": pads, "group": 2, "output_padding": [2, 1]}
    x, w = unit(2, 4, 3, 2), unit(4, 3, kernel, 6)
    like_runtime("ConvTranspose", x, w, **geometry)
    oracle.check_gradients(*build("ConvTranspose", x.astype("f8"), w.astype("f8"), **geometry))


def test_an_infinity_reaches_only_the_outputs_that_its_taps_do():
    x = unit(1, 1, 3)
    x[..., 1] = np.inf
    (y,) = oracle.run(*build("ConvTranspose", x, np.ones((1, 1, 9), "f4"), strides=[7]))
    assert np.flatnonzero(~np.isfinite(y)).tolist() == list(range(7, 16))


LINKS = {
    "rearranged": (
        lambda a, b: [node("Transpose", a, f"{b}'"), node("Reshape", f"{b}' shape", b)],
        lambda x: x.T.reshape(x.shape),
    ),
    "sliced": (lambda a, b: [node("Slice", f"{a} back end back back", b)], lambda x: x[:, ::-1]),
}


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_chain_longer_than_the_recursion_limit(name, precision):
    (link, function), count = LINKS[name], 1001
    nodes = [node("Abs", "w", "t0"), *(x for i in range(count) for x in link(f"t{i}", f"t{i + 1}"))]
    nodes += [node("MatMul", f"x t{count}", "y"), node("ReduceSum", "y", "loss", keepdims=0)]
    w = expected = np.arange(1, 16, dtype="f4").reshape(3, 5)
    for _ in range(count):
        expected = function(expected)
    feed, weights = {"x": np.eye(3, dtype="f4")}, {"shape": [3, 5], "back": [-1], "end": [-9]}
    model = oracle.make_model(nodes, feed, ["y"], weights | {"w": w})
    options = benday.Options(precision=precision)
    assert_close(benday.InferenceSession(model, options=options).run(None, feed)[0], expected)
    trainer = benday.TrainingSession(model, "loss", trainable=["w"], options=options)
    assert_close(trainer.gradients(feed)["w"], np.ones_like(w))
