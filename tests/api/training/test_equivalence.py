"""However a step is divided, it gives the weights of the plain run."""

import os

import numpy as np
import pytest
from onnx.helper import make_empty_tensor_value_info, make_graph, make_node
from trainers import Layers, assert_close, batch, mlp, state, trainer

import benday

pytestmark = pytest.mark.usefixtures("many_cores")
SEEDS = range(int(os.environ.get("BENDAY_TRAINING_SEEDS", 8)))


def random_model(seed):
    """From [n, 4, 6] features and [n, 4] tokens to [n, 4, 5] logits."""
    net = Layers(seed, "f8")
    op, pick = net.op, lambda items: items[net.random.integers(len(items))]
    shared, earlier = net.weight(6, 6), ["x"]

    def attention(x):
        scores = op("MatMul", op("MatMul", x, net.weight(6, 6)), op("Transpose", x, perm=[0, 2, 1]))
        return op("MatMul", op("Softmax", op("Tanh", scores)), x)

    def pooled(x):
        return op("MaxPool", op("Tanh", x), kernel_shape=[3], pads=[1, 1])

    def halves(x):
        cut = lambda *ends: op("Slice", x, *(net.constant([i]) for i in (*ends, 2)))
        return op("Concat", op("Sin", cut(2, 6)), cut(0, 2), axis=2)

    def recurrent(x):
        weights = net.weight(1, 6, 6, scale=0.3), net.weight(1, 6, 6, scale=0.3)
        y = op("RNN", op("Transpose", x, perm=[1, 0, 2]), *weights, hidden_size=6)
        return op("Transpose", op("Squeeze", y, net.constant([1])), perm=[1, 0, 2])

    def branching(x):
        def branch(kind):
            y = f"{kind}{len(net.nodes)}"
            nodes = [make_node("MatMul", [x, shared], [f"{y}_"]), make_node(kind, [f"{y}_"], [y])]
            return make_graph(nodes, kind, [], [make_empty_tensor_value_info(y)])

        return op("If", "choice", then_branch=branch("Tanh"), else_branch=branch("Sin"))

    layers = [
        lambda x: op(pick(["Tanh", "Relu", "Erf"]), net.dense(x, 6, 6, f"d{len(net.nodes)}")),
        lambda x: op("MatMul", x, shared),
        lambda x: op("MatMul", x, op("Transpose", op("Tanh", shared))),
        lambda x: op(pick(["Add", "Mul"]), op("Sigmoid", x), pick(earlier)),
        lambda x: op("LayerNormalization", x, net.weight(6), net.weight(6), epsilon=0.1),
        lambda x: op("Conv", x, net.weight(4, 4, 3, scale=0.3), net.weight(4), pads=[1, 1]),
        lambda x: op("Add", x, op("Gather", net.weight(9, 6), "tokens")),
        attention,
        pooled,
        halves,
        recurrent,
        branching,
    ]
    for _ in range(net.random.integers(2, 7)):
        earlier.append(pick(layers)(earlier[-1]))
    net.dense(earlier[-1], 6, 5, "head", output="logits")
    return net.model(["n", 4, 6], tokens=("i8", ["n", 4]), choice=("?", []))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_models_and_divisions(seed):
    random = np.random.default_rng(seed)
    options = {
        "accumulation": int(random.choice([1, 2, 3, 7])),
        "replicas": int(random.choice([1, 1, 2, 3, 5])),
        "stages": int(random.integers(1, 5)),
        "recompute": bool(random.integers(2)),
        "threads": int(random.integers(1, 5)),
    }
    optimizer = [
        benday.SGD(0.05),
        benday.SGD(0.05, momentum=0.9, max_grad_norm=0.5),
        benday.AdamW(0.01, eps=1e-3),
        benday.LAMB(0.01, eps=1e-3),
    ][random.integers(4)]
    model, rows = random_model(seed), options["accumulation"] * options["replicas"] * (1 + seed % 3)
    plain, divided = trainer(model, optimizer, threads=1), trainer(model, optimizer, **options)
    for _ in range(3):
        labels = random.integers(0, 5, (rows, 4))
        feed = {
            "x": random.normal(size=(rows, 4, 6)),
            "choice": random.random() < 0.5,
            "tokens": random.integers(0, 9, (rows, 4)),
            "labels": np.where(random.random((rows, 4)) < 0.3, -100, labels),
        }
        assert_close(divided.step(feed, fetch=["logits"]), plain.step(feed, fetch=["logits"]), 1e-9)
    assert_close(divided.weights, plain.weights, 1e-9)


@pytest.mark.parametrize("kept", [[0, 1, 2, 7], []])
def test_ignored_labels_may_fall_unevenly(kept):
    feed = batch()
    feed["labels"] = np.where(np.isin(np.arange(12), kept), feed["labels"], -100)
    plain, divided = trainer(mlp()), trainer(mlp(), accumulation=3, replicas=2)
    assert_close(divided.gradients(feed), plain.gradients(feed))
    assert_close(divided.step(feed), plain.step(feed))
    assert_close(divided.weights, plain.weights)


def test_a_fixed_batch_size_is_one_micro_batch():
    plain, fixed = trainer(mlp()), trainer(mlp(rows=3))
    for rows in 12, 3:
        feed = batch(rows=rows)
        assert_close(fixed.step(feed, fetch=["hidden"]), plain.step(feed, fetch=["hidden"]))
    assert_close(fixed.weights, plain.weights)


def test_unbatched_inputs_and_scalars_go_whole_and_fetches_are_joined():
    net = Layers()
    mixed = net.op("MatMul", "mix", net.weight(4, 5), output="mixed")
    y = net.op("Mul", net.op("MatMul", "x", mixed), "gain", output="y")
    net.op("ReduceMean", net.op("Mul", y, y), keepdims=0, output="cost")
    model = net.model(["n", 7], ["cost"], mix=("f4", [7, 4]), gain=("f4", []))
    feed = {"x": batch()["x"], "mix": net.random.random((7, 4), "f4"), "gain": np.float32(0.7)}
    results, weights = [], []
    for options in None, benday.Options(accumulation=3, replicas=2, stages=2):
        session = benday.TrainingSession(
            model, "cost", benday.SGD(0.1), unbatched=["mix"], options=options
        )
        results.append(session.step(feed, fetch=["y", "mixed", "cost", "x", "gain"]))
        weights.append(session.weights)
    assert_close(*results)
    assert_close(*weights)
    assert results[1]["loss"] == pytest.approx((results[1]["y"] ** 2).mean())


def test_masks_and_statistics_do_not_depend_on_stages_recomputation_or_threads():
    def train(**options):
        session = trainer(mlp(stateful=True), accumulation=4, replicas=2, seed=5, **options)
        steps = [session.step(batch(i, rows=24), fetch=["dropped"]) for i in range(3)]
        return session, np.array([step["dropped"] == 0 for step in steps])

    plain, masks = train(threads=1)
    assert 0.3 < masks.mean() < 0.5
    assert len({mask.tobytes() for mask in masks.reshape(3 * 8, -1)}) == 3 * 8
    for options in (
        {"recompute": True, "threads": 3},
        {"stages": 3, "recompute": True, "threads": 4},
    ):
        other, its_masks = train(**options)
        np.testing.assert_array_equal(its_masks, masks)
        assert_close(other.weights, plain.weights, 1e-4)


def test_the_same_seed_gives_the_same_bits():
    def train(seed):
        session = trainer(mlp(stateful=True), accumulation=3, stages=2, threads=4, seed=seed)
        for i in range(5):
            session.step(batch(i, rows=600))
        return state(session)

    first = train(1)
    assert train(1) == first
    assert train(2)["last.weight"] != first["last.weight"]
