"""Plain safetensors files, and frozen weights that are kept once."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from trainers import Layers, batch, mlp, trainer

import benday

pytestmark = pytest.mark.usefixtures("folder")


def test_weights_go_out_and_come_back():
    (source := trainer(mlp(stateful=True))).step(batch())
    source.save_weights("weights")
    np.testing.assert_equal(load_file("weights"), dict(source.weights))
    (target := trainer(mlp(stateful=True))).load_weights("weights")
    assert target.evaluate(batch()) == source.evaluate(batch())


def test_a_file_that_does_not_fit_changes_nothing():
    session, bias = trainer(mlp()), np.ones(5, "f4")
    save_file({"last.bias": bias, "first.bias": bias}, "wrong")
    save_file({"last.bias": bias, "other": bias}, "part")
    session.save_checkpoint("run")
    cases = [("wrong", False, 'has "first.bias" as'), ("part", True, 'the model lacks "other"')]
    for path, strict, message in [
        *cases,
        ("run", True, "load_check"),
        ("train.npz", True, "no safe"),
    ]:
        with pytest.raises(benday.ModelError, match=message):
            session.load_weights(path, strict=strict)
    assert session.evaluate(batch()) == trainer(mlp()).evaluate(batch())
    session.load_weights("part", strict=False)
    assert (session.weights["last.bias"] == 1).all()


def tied():
    net = Layers()
    table = net.weight(71, 19, name="table")
    x = net.dense(net.op("Gather", table, "x"), 19, 19, "middle")
    net.op("MatMul", x, net.constant(net.weights[table].T.copy(), "head"), output="logits")
    model = net.model(["n"], x=("i8", ["n"]))
    return benday.TrainingSession(model, "cross-entropy", benday.SGD(0.5), trainable=["middle.*"])


def test_frozen_matrices_are_kept_once_and_can_still_change():
    session, data = tied(), {"x": np.arange(9), "labels": np.arange(9) * 7}
    session.fit(data, validation=data, checkpoint="before")
    before, store = session.evaluate(data), session._runner.engine.store
    assert not store.derived and np.shares_memory(store["table"], store["head"])

    def agrees():
        w = session.weights
        np.testing.assert_array_equal(w["head"], w["table"].T)
        expected = (w["table"][:9] @ w["middle.weight"] + w["middle.bias"]) @ w["head"]
        np.testing.assert_allclose(session.predict(data), expected, atol=1e-5)

    session.weights["table"] = session.weights["table"] * 2
    agrees()
    session.save_checkpoint("doubled")
    (other := tied()).load_checkpoint("doubled")
    assert other.evaluate(data) == session.evaluate(data) != before
    session.load_checkpoint("before")
    assert session.evaluate(data) == before
    session.trainable = None
    session.step(data)
    agrees()
