"""Errors name the value, its row in the data, and the op that made a bad gradient."""

import numpy as np
import pytest
from trainers import Layers, batch, mlp, trainer

import benday


def spoiled(name, value):
    data = batch(0, 53)
    data[name] = data[name].astype(np.result_type(data[name], np.array(value)))
    data[name][37] = value
    return data


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("labels", 5, "outside 0 to 4"),
        ("labels", 1.5, "not a whole number"),
        ("x", np.nan, "no update was made"),
    ],
)
def test_a_bad_value_and_its_row(name, value, cause):
    data, message = spoiled(name, value), f'{cause}: "{name}" has {value} in row 37'
    with pytest.raises(benday.InputError, match=message):
        trainer(mlp(), accumulation=3).fit(data, batch_size=10, validation=0.02)
    with pytest.raises(benday.InputError, match=f"{message} of the batch"):
        trainer(mlp()).step(data)
    if name == "labels":
        with pytest.raises(benday.InputError, match=message):
            trainer(mlp()).evaluate(data)


def rooted(*, is_masked):
    net = Layers()
    x = net.op("Mul", "x", net.constant(np.ones(7, "f4"), "gain"))
    if is_masked:
        zero = net.constant(np.float32(0))
        x = net.op("Where", net.op("Greater", x, zero), x, zero)
    net.dense(net.op("Sqrt", x, name="root"), 7, 5, "last", output="logits")
    return net.model(["n", 7])


@pytest.mark.parametrize("options", [{}, {"accumulation": 3, "stages": 2}])
def test_the_op_and_the_row_of_a_bad_gradient(options):
    data = spoiled("x", 0.0)
    data["x"] = abs(data["x"])
    message = r'node "root" \(Sqrt gradient\).* not finite, for row 37'
    with pytest.raises(benday.InputError, match=message):
        trainer(rooted(is_masked=False), **options).fit(data, check_numerics=True)
    trainer(rooted(is_masked=True), **options).fit(data, check_numerics=True)


def test_the_argument_is_named():
    with pytest.raises(benday.InputError, match="validation must be a mapping"):
        trainer(mlp()).fit(batch(), validation=object())
    with pytest.raises(benday.InputError, match="need validation="):
        trainer(mlp()).fit(batch(), metrics=["perplexity"])
