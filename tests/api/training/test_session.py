"""What a training session promises, whatever it computes."""

import dataclasses

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto
from oracle import onnx_runtime
from trainers import Layers, assert_close, batch, mlp, state, trainer, watching

import benday

LOSS = benday.CrossEntropy("logits")
OPTIMIZERS = "SGD Adam AdamW Adamax RMSprop Adagrad Adadelta LAMB"


def test_lamb_follows_its_equations():
    optimizer = benday.LAMB(0.02, weight_decay=0.1, max_weight_norm=2.0)
    session = trainer(mlp(dtype="f8"), optimizer)
    session.weights["last.bias"] = np.zeros(5)
    weights, moments = dict(session.weights), {}
    for t in range(1, 21):
        for name, g in session.gradients(batch(t, dtype="f8")).items():
            (m, v), w = moments.get(name, (0, 0)), weights[name]
            m, v = moments[name] = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.1 * w
            ratio = min(np.linalg.norm(w), 2) / np.linalg.norm(u) if w.any() else 1
            weights[name] = w - 0.02 * ratio * u
        session.step(batch(t, dtype="f8"))
    assert_close(session.weights, weights, 1e-10)


@pytest.mark.parametrize("name", OPTIMIZERS.split())
def test_a_zero_learning_rate_changes_no_bit(name):
    session = trainer(mlp(), getattr(benday, name)(0.0, weight_decay=0.1))
    before = {name: w.tobytes() for name, w in session.weights.items()}
    session.step(batch())
    assert {name: w.tobytes() for name, w in session.weights.items()} == before


def test_new_values_keep_the_state_and_never_recompile():
    settings = {"weight_decay": 0.0, "max_grad_norm": 100.0}
    rates = [0.01, 0.03, 0.002]
    scheduled = trainer(mlp(), benday.AdamW(rates.__getitem__, **settings))
    for i in range(3):
        scheduled.step(batch(i))
    with watching("import") as compilations:
        session = trainer(mlp(), benday.AdamW(rates[0], **settings), cache=False)
        session.step(batch(0))
        session.optimizer = benday.AdamW(rates[1], **settings)
        session.step(batch(1))
        session.optimizer.lr = rates[2]
        session.step(batch(2))
        assert_close(session.weights, scheduled.weights, 0)
        session.optimizer = benday.AdamW(betas=(0.5, 0.6), eps=0.1, max_grad_norm=0.1)
        session.weights["last.bias"] = np.ones(5, "f4")
        session.step(batch())
    assert len(compilations) == 1


def test_gradients_and_run_change_nothing_and_run_is_inference():
    model = mlp(stateful=True)
    session = trainer(model, accumulation=2)
    session.step(batch())
    before, w = state(session), session.weights
    assert list(session.gradients(batch())) == session.trainable
    hidden, dropped = session.run(["hidden", "dropped"], {"x": batch()["x"]})
    assert state(session) == before and w["mean"].any()
    expected = (hidden - w["mean"]) / np.sqrt(w["variance"] + 1e-5) * w["scale"] + w["shift"]
    assert_close({"y": dropped}, {"y": expected})


def test_running_statistics_follow_every_micro_batch():
    session, mean, variance = trainer(mlp(stateful=True), accumulation=3, stages=2), 0, 1
    for rows in session.step(batch(), fetch=["hidden"])["hidden"].reshape(3, 4, -1):
        mean, variance = 0.9 * mean + 0.1 * rows.mean(0), 0.9 * variance + 0.1 * rows.var(0)
    expected = {"mean": mean, "variance": variance}
    assert_close({name: session.weights[name] for name in expected}, expected)


def test_run_sees_assigned_and_trained_weights():
    session, feed = trainer(mlp()), {"x": batch()["x"]}
    assert_close({"y": session.run(None, feed)[0]}, {"y": onnx_runtime(mlp(), feed)[0]})
    session.step(batch())
    assert_close(
        {"y": session.run(None, feed)[0]}, {"y": session.step(batch(), fetch=["logits"])["logits"]}
    )
    session.weights["last.weight"] = np.zeros((11, 5), "f4")
    assert (session.run(None, feed)[0] == session.weights["last.bias"]).all()
    with pytest.raises(ValueError, match="read-only"):
        session.weights["last.bias"][0] = 1


def oddities():
    net = Layers()
    x = net.op("MatMul", "x", net.weight(7, 7, name="onnx::MatMul_8"), name="/body/0/MatMul")
    x = net.op("Add", x, net.constant(np.float32([0, 0, 0, 0, 0, 0, -1e4]), "mask"))
    x = net.op("Mul", net.op("Softmax", x), net.constant(np.float32(3), "gain"))
    net.dense(net.batch_norm(x, 7), 7, 5, "head", output="logits")
    net.op("MatMul", "x", net.weight(7, 2, name="aside"), output="other")
    return net.model(["n", 7], ["logits", "other"])


@pytest.mark.parametrize(
    "choice, trained",
    [
        ({}, "onnx::MatMul_8 scale shift head.weight head.bias"),
        ({"frozen": ["body.0.*", "s*"]}, "head.weight head.bias"),
        ({"trainable": ["head.*", "gain"], "frozen": ["*.bias"]}, "gain head.weight"),
    ],
)
def test_what_is_trained(choice, trained):
    session = benday.TrainingSession(oddities(), LOSS, **choice)
    before = dict(session.weights)
    session.step(batch())
    changed = {name for name, w in session.weights.items() if (w != before[name]).any()}
    assert session.trainable == trained.split()
    assert changed == {*trained.split(), *["mean", "variance"] * ("scale" in trained)}


def test_a_shared_weight_gets_the_sum_of_its_gradients():
    def gradients(*names):
        net, x = Layers(), "x"
        w = net.random.normal(size=(7, 7)).astype("f4") * 0.4
        for name in names:
            x = net.op("Tanh", net.op("MatMul", x, net.constant(w, name)))
        net.op("Identity", x, output="logits")
        return trainer(net.model(["n", 7]), accumulation=4, stages=2).gradients(batch())

    assert_close(gradients("w", "w"), {"w": sum(gradients("a", "b").values())})


@pytest.mark.parametrize("options", [{}, {"accumulation": 2, "replicas": 2, "stages": 2}])
def test_a_model_without_weights(options):
    net, feed = Layers(), batch()
    net.op("LogSoftmax", "x", output="logits")
    optimizer = benday.Adam(max_grad_norm=1.0)
    session = trainer(net.model(["n", 7]), optimizer, loss_scale="auto", **options)
    with pytest.raises(benday.InputError, match="nothing to train"):
        session.step(feed)
    (logits,) = session.run(None, {"x": feed["x"]})
    expected = -logits[range(12), feed["labels"]].mean()
    assert session.evaluate(feed)["loss"] == pytest.approx(expected)
    assert session.gradients(feed) == {} and session.trainable == []


@pytest.mark.parametrize(
    "options", [{}, {"accumulation": 3}, {"accumulation": 3, "replicas": 2, "stages": 2}]
)
def test_a_bad_label_or_index_changes_nothing(options):
    net = Layers()
    x = net.op("Add", "x", net.op("Gather", net.weight(9, 7), "tokens"))
    net.dense(net.dropout(net.batch_norm(x, 7)), 7, 5, "head", output="logits")
    session = trainer(net.model(["n", 7], tokens=("i8", ["n"])), benday.Adam(), **options)
    feed = batch() | {"tokens": np.arange(12) % 9}
    session.step(feed)
    weights_and_state = lambda: {n: x for n, x in state(session).items() if not n.endswith("___0")}
    before = weights_and_state()
    for name, source in {"labels": "CrossEntropy", "tokens": "Gather"}.items():
        for row in 0, 6, 11:
            with pytest.raises(benday.InputError, match=source):
                session.step(feed | {name: np.where(np.arange(12) == row, 9, feed[name])})
            assert weights_and_state() == before
    session.step(feed)
    assert weights_and_state() != before


@pytest.mark.parametrize(
    "attempt, cause",
    [
        (lambda: benday.TrainingSession(mlp(), "hidden").step({"x": batch()["x"]}), "scalar"),
        (lambda: benday.TrainingSession(mlp(), "nothing"), '"nothing"'),
        (lambda: benday.TrainingSession(mlp(), LOSS, frozen=["third.*"]), "matches no weight"),
        (lambda: benday.TrainingSession(mlp(), LOSS, unbatched=["z"]), '"z"'),
        (lambda: benday.TrainingSession(oddities(), LOSS, trainable=["aside"]), "no gradient"),
        (lambda: trainer(mlp(rows=5)).step(batch()), "fixes its batch size at 5"),
        (lambda: trainer(mlp(), accumulation=5).step(batch()), "cannot be cut into 5"),
        (lambda: benday.SGD(-1.0), "lr must be"),
        (lambda: benday.SGD(nesterov=True), "needs a momentum"),
        (lambda: benday.Adam(betas=(0.9, 1.0)), "betas must be"),
        (lambda: benday.Adam(betas=0.9), "betas must be"),
        (lambda: benday.Adam(overrides={"*": {"momentum": 1}}), "cannot override 'momentum'"),
        (lambda: benday.Adam(overrides={"*": 0.1}), "overrides must"),
        (lambda: benday.CrossEntropy("logits", label_smoothing=2), "label_smoothing"),
    ],
)
def test_impossible_set_ups_are_refused(attempt, cause):
    with pytest.raises(benday.InputError, match=cause):
        attempt()


def test_a_refusal_changes_nothing():
    session, feed = trainer(mlp(stateful=True), accumulation=2), batch()
    session.step(feed)
    before, optimizer = state(session), session.optimizer
    replace = lambda new: setattr(session, "optimizer", new)
    attempts = {
        "nowhere": lambda: session.step(feed, fetch=["nowhere"]),
        "labels": lambda: session.step({"x": feed["x"]}),
        "cannot be cut": lambda: session.step(batch(rows=7)),
        "number of rows": lambda: session.step(feed | {"labels": feed["labels"][:6]}),
        "shape": lambda: session.step(feed | {"labels": feed["labels"][:, None].repeat(2, 1)}),
        "optimizer must be": lambda: replace("adam"),
        "matches no weight": lambda: replace(benday.Adam(overrides={"third.*": {"lr": 0}})),
        r"\[5\]": lambda: session.weights.__setitem__("last.bias", np.ones(4, "f4")),
        "third.bias": lambda: session.weights["third.bias"],
    }
    for cause, attempt in attempts.items():
        with pytest.raises(benday.InputError, match=cause):
            attempt()
        assert state(session) == before and session.optimizer is optimizer


def test_a_change_within_the_overrides_is_seen():
    session = trainer(mlp(), benday.SGD(0.1, overrides={"*.bias": (values := {"lr": 0.1})}))
    session.step(batch())
    values["lr"], before = 0, dict(session.weights)
    session.step(batch())
    assert (session.weights["last.bias"] == before["last.bias"]).all()
    assert (session.weights["last.weight"] != before["last.weight"]).all()


def test_options_may_be_numpy_integers():
    options = {"accumulation": 2, "replicas": 3, "stages": 2, "threads": 2, "seed": -5}
    plain = trainer(mlp(stateful=True), **options)
    other = trainer(mlp(stateful=True), **{name: np.int64(x) for name, x in options.items()})
    plain.step(batch()), other.step(batch())
    assert state(other) == state(plain)


@pytest.mark.parametrize("accumulation", [1, 3])
def test_a_float64_model_loses_no_digits_in_its_labels_or_to_a_short_batch(accumulation):
    options, x = benday.Options(accumulation=accumulation), batch(rows=7, dtype="f8")["x"]
    loss = benday.MeanSquaredError("logits")
    session = benday.TrainingSession(mlp(dtype="f8"), loss, options=options)
    data = {"x": x, "labels": session.run(None, {"x": x})[0] + 0.1}
    assert abs(session.fit(data, progress=False)[0]["loss"] - 0.01) < 1e-15


def test_weights_before_integers_are_not_listed_as_trained():
    net = Layers()
    x = net.op("Cast", net.dense("x", 7, 19, "first"), to=TensorProto.INT32)
    net.dense(net.op("Cast", x, to=TensorProto.FLOAT), 19, 5, "last", output="logits")
    model = net.model(["n", 7])
    assert trainer(model).trainable == ["last.weight", "last.bias"]
    with pytest.raises(benday.InputError, match=r'no gradient of the loss reaches "first\.bias"'):
        benday.TrainingSession(model, LOSS, trainable=["first.bias"])


def test_a_shape_follows_the_weight_that_decides_it():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[4] x) => (float loss, float[n] kept) <float[4] w = {1, 0.05, -1, 2}> {
            zero = Constant<value_float = 0.0>()
            is_positive = Greater(w, zero)
            kept = Compress(w, is_positive)
            products = Mul(w, x)
            loss = ReduceSum<keepdims = 0>(products)
        }""")
    session = benday.TrainingSession(model, loss="loss", optimizer=benday.SGD(0.1))
    feed = {"x": np.ones(4, "f4")}
    assert session.run(["kept"], feed)[0].shape == (3,)
    session.step(feed)
    np.testing.assert_allclose(session.run(["kept"], feed)[0], [0.9, 1.9], rtol=1e-6)
    session.weights["w"] = np.float32([1, 2, 3, 4])
    assert session.run(["kept"], feed)[0].tolist() == [1, 2, 3, 4]


def recurrent(shape, *, is_transposed=False):
    net = Layers()
    x = net.op("Tanh", net.op("Transpose", "x", perm=[1, 0, 2]) if is_transposed else "x")
    y = net.op("RNN", x, net.weight(1, 5, 3), net.weight(1, 5, 5), hidden_size=5)
    net.op("Transpose", y, perm=[2, 0, 1, 3] if is_transposed else [0, 2, 1, 3], output="logits")
    return net.model([], x=("f4", shape))


def test_steps_in_time_are_not_cut_or_shuffled_as_rows():
    x = np.random.default_rng(0).normal(size=(4, 4, 3))
    feed, loss = {"x": x, "labels": np.ones((4, 4, 1, 5))}, benday.MeanSquaredError("logits")
    make = lambda model, **x: benday.TrainingSession(model, loss, options=benday.Options(**x))
    time_major, batch_first = recurrent(["t", "n", 3]), recurrent(["n", "t", 3], is_transposed=True)
    divided = make(time_major, accumulation=2)
    for call in divided.step, divided.evaluate, make(time_major).fit:
        with pytest.raises(benday.InputError, match=r'axis 0 of "x".*not the batch'):
            call(feed)
    (record,) = make(time_major).fit([feed], progress=False)
    assert record["loss"] == pytest.approx(make(time_major).step(feed)["loss"])
    assert_close(*(make(batch_first, accumulation=n).gradients(feed) for n in (1, 2)))


def test_a_number_that_a_subclass_compiles_in_can_change():
    @dataclasses.dataclass
    class Scaled(benday.SGD):
        gain: float = 1.0

        def update(self, w, g, s):
            return w - self.gain * g

    session = trainer(mlp(), Scaled(gain=0.1))
    session.step(batch())
    session.optimizer, before = Scaled(gain=0.0), dict(session.weights)
    session.step(batch())
    assert_close(session.weights, before, 0)


def test_a_misspelt_field_or_a_flag_that_is_text_is_refused():
    with pytest.raises(benday.InputError, match="no 'learning_rate'"):
        benday.SGD().learning_rate = 1
    with pytest.raises(benday.InputError, match="cache must be True or False"):
        benday.Options(cache="false")
