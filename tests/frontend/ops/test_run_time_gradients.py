"""One training program gives, at every size, the gradients of a program for that size alone."""

import numpy as np
import oracle
import pytest
from free_axes import Case, Free, guards_of, one
from layers import assert_close, node, unit

import benday

IMAGE, IMAGES = "n 3 h w", "n=2 h=11 w=7, n=1 h=2 w=2, n=3 h=6 w=9"
HALVING = {"kernel_shape": [3, 2], "strides": [2, 2]}
ROWS = "n=2 m=11, n=1 m=1, n=3 m=6"
GAIN = {"gain": np.ones(1, "float32")}

CASES = {
    "Conv": one(
        "Conv", IMAGE, unit(5, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER", calls=IMAGES
    ),
    "ConvTranspose": one("ConvTranspose", IMAGE, unit(3, 2, 3, 2), strides=[2, 2], calls=IMAGES),
    "MaxPool": one("MaxPool", IMAGE, **HALVING, ceil_mode=1, calls=IMAGES),
    "AveragePool": one("AveragePool", IMAGE, **HALVING, auto_pad="SAME_LOWER", calls=IMAGES),
    "GlobalMaxPool": one("GlobalMaxPool", IMAGE, calls=IMAGES),
    "Resize": one(
        "Resize", IMAGE, None, np.array([1, 1, 1.5, 0.7], "f4"), mode="linear", calls=IMAGES
    ),
    "Pad": one("Pad", "n m", [0, 3, 0, 2], mode="reflect", calls=ROWS),
    "CenterCropPad": one("CenterCropPad", "n m", [7], axes=[1], calls=ROWS),
    "Compress": one("Compress", "n m", Free("n", "bool"), axis=0, calls=ROWS),
    "Einsum": one("Einsum", "n m m", equation="bii->bi", calls=ROWS),
    "BatchNormalization": one(
        "BatchNormalization",
        *("n 3 m", *(unit(3, seed=seed) + 2 for seed in range(4))),
        training_mode=1,
        outputs=3,
        calls=ROWS,
    ),
}


def check_training(case, loss, compilations, **settings):
    def session_for(ports):
        weights = {name: x for name, x in case.inputs.items() if name not in case.free}
        model = oracle.make_model(case.nodes, ports, case.nodes[-1].output, weights, case.opset)
        return benday.TrainingSession(model, loss, **settings)

    feeds = list(case.feeds())
    read = {name for x in case.nodes for name in x.input} & case.free.keys()
    session = session_for({name: (case.free[name].dtype, case.free[name].shape) for name in read})
    *_, found = map(session.gradients, feeds)
    assert len(compilations) == 1, guards_of(session)
    expected = session_for({name: feeds[-1][name] for name in read}).gradients(feeds[-1])
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name])


@pytest.mark.parametrize("name", CASES)
def test_an_op(name, compilations):
    """The gain's gradient weighs each element of the input's gradient differently."""
    case = CASES[name]
    inputs = {"x" if key == "x0" else key: x for key, x in case.inputs.items()} | GAIN
    loss = [node("Sin", "y0", "terms"), node("ReduceSum", "terms", "loss", keepdims=0)]
    nodes = [node("Mul", "x gain", "x0"), *case.nodes, *loss]
    check_training(case._replace(nodes=nodes, inputs=inputs), "loss", compilations)


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (benday.MeanSquaredError("y"), Free("n m k")),
        (benday.BinaryCrossEntropy("y"), Free("n m k", value=lambda n, m, k: unit(n, m, k) > 0)),
        (
            benday.CrossEntropy("y", shift=1, label_smoothing=0.1),
            Free("n m", "int64", lambda n, m, k: abs(unit(n, m) * k)),
        ),
    ],
)
def test_a_loss_that_is_scaled(loss, labels, compilations):
    inputs = {"x": "n m k", "labels": labels, **GAIN}
    case = Case([node("Mul", "x gain", "y")], inputs, "n=2 m=11 k=5, n=1 m=2 k=2, n=7 m=701 k=3")
    check_training(case, loss, compilations, options=benday.Options(loss_scale="auto"))
