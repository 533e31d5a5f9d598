"""The passes that build a step, driven as a front end drives them, against NumPy."""

import numpy as np
import pytest
from compiling import run_spec, spec_of
from onnx.helper import make_node
from oracle import make_model

from benday.dialects import functions as f
from benday.dialects import graph, step
from benday.dialects.tensor import apply, constant
from benday.frontend.mode import ImportMode
from benday.support.plan import Plan, StepLoops

RATE, NAMES, ROW = 0.05, ("w0", "w1", "w2"), (3, 5)
random = np.random.default_rng(0)
WEIGHTS = {name: random.normal(size=(5, 5)) * 0.4 for name in NAMES}


def three_stages():
    """On devices 0, 1 and 0. The input is read by the first stage and by the last."""

    def node(kind, inputs, output, stage, **marks):
        return make_node(
            kind, inputs, [output], __pipeline_stage=stage, __ipu_number=stage % 2, **marks
        )

    nodes = [
        node("MatMul", ["x", "w0"], "a", 0),
        node("Tanh", ["a"], "h0", 0, __recompute_output_in_backward_pass=2),
        node("MatMul", ["h0", "w1"], "b", 1),
        node("Tanh", ["b"], "h1", 1),
        node("MatMul", ["h1", "w2"], "c", 2),
        node("Add", ["c", "x"], "y", 2),
        node("ReduceSumSquare", ["y"], "loss", 2, keepdims=0),
    ]
    return make_model(nodes, {"x": ("f8", ROW)}, ["loss"], WEIGHTS)


def forward(x, w0, w1, w2):
    h0 = np.tanh(x @ w0)
    h1 = np.tanh(h0 @ w1)
    return h0, h1, h1 @ w2 + x


def backward(x, h0, h1, y, w1, w2):
    db = 2 * y @ w2.T * (1 - h1 * h1)
    return np.stack([x.T @ (db @ w1.T * (1 - h0 * h0)), h0.T @ db, h1.T @ (2 * y)])


def execute(build_graph, x, plan, *, tiles=2, weights=WEIGHTS):
    mode, row = ImportMode(replicas=plan.loops.replicas), {"x": np.zeros(ROW)}
    spec = spec_of(build_graph, three_stages(), row, mode=mode, plan=plan, tiles=tiles)
    return run_spec(spec, {"x": x}, weights)


def training(replicas, *, mean=False, period=1):
    def build_graph(importer):
        loss, h0, x, *weights = importer.load(["loss", "h0", "x", *NAMES])
        found = f.gradients(loss, [x, *weights], constant(1.0))
        sums = [step.accumulate(n, g, mean=mean) for n, g in zip(NAMES, found[1:], strict=True)]
        step.output("h0", h0, period=period)
        step.output("total", loss, sample="sum")
        step.output("last", loss, sample="final")
        step.output("sum", sums[0])
        step.output("before", weights[0])
        with step.updating():
            step.output("seen", loss, sample="final")
            for name, w, g in zip(NAMES, weights, sums, strict=True):
                step.assign(name, new := w - RATE * step.all_reduce(g, replicas))
                step.output(name, new, period=period)

    return build_graph


def close(found, expected):
    assert found.size == np.size(expected)
    np.testing.assert_allclose(found.reshape(np.shape(expected)), expected, 1e-9, 1e-11)


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    "batches, accumulation, period, staged, policy, mean",
    [
        (3, 1, 1, False, "marked", False),
        (4, 1, 2, True, "all", False),
        (2, 3, 2, False, "segments", True),
        (2, 5, 1, True, "marked", False),
        (1, 2, 1, True, "normalisation", True),
        (2, 6, 3, True, "stages", False),
        (1, 7, 1, True, "all", False),
    ],
)
def test_loops_and_anchors(batches, accumulation, period, staged, policy, mean, replicas):
    x = np.random.default_rng(1).normal(size=(batches, accumulation, replicas, *ROW)) * 0.3
    loops = StepLoops(batches, accumulation, replicas)
    plan = Plan(loops, annotated=staged, recompute=policy)
    results, store = execute(training(replicas, mean=mean, period=period), x, plan)
    w, rows = np.stack(list(WEIGHTS.values())), []
    for batch in x:
        h0, h1, y = forward(batch, *w)
        each = [
            [backward(*v, *w[1:]) for v in zip(*m, strict=True)]
            for m in zip(batch, h0, h1, y, strict=True)
        ]
        sums = np.cumsum(each, 0)
        if mean:
            sums /= np.arange(1, accumulation + 1).reshape(-1, 1, 1, 1, 1)
        before, w = w, w - RATE * sums[-1].sum(0)
        spread = lambda value, shape=sums[:, :, 0].shape: np.broadcast_to(value, shape)
        rows.append([h0, (y * y).sum((2, 3)), sums[:, :, 0], spread(before[0]), spread(w[1])])
    h0, losses, sums, before, after = map(np.concatenate, zip(*rows, strict=True))
    close(results["h0"], h0[period - 1 :: period])
    close(results["w1"], after[period - 1 :: period])
    close(results["total"], losses.sum(0))
    close(results["last"], losses[-1])
    close(results["seen"], losses[-1])
    close(results["sum"], sums)
    close(results["before"], before)
    close(np.stack([store[name] for name in NAMES]), w)


@pytest.mark.parametrize("replicas, tiles", [(1, 1), (1, 2), (2, 2), (2, 4)])
def test_stale_weights_follow_the_schedule(replicas, tiles):
    x = np.random.default_rng(2).normal(size=(8, replicas, *ROW)) * 0.3
    loops = StepLoops(1, 8, replicas, stale=True)
    plan = Plan(loops, annotated=True, recompute="normalisation")
    results, store = execute(training(replicas), x, plan, tiles=tiles)
    history, hidden = [np.stack(list(WEIGHTS.values()))], []
    for m, micro in enumerate(x):
        seen = [history[max(0, m - 2 * (2 - stage))][stage] for stage in range(3)]
        values = forward(micro, *seen)
        total = sum(backward(*v, *history[m][1:]) for v in zip(micro, *values, strict=True))
        history.append(history[m] - RATE * total)
        hidden.append(values[0])
    close(np.stack([store[name] for name in NAMES]), history[-1])
    close(results["h0"], hidden)
    close(results["w0"], [[w[0]] * replicas for w in history[1:]])


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("depth", [1, 2, 6])
def test_pipelined_inference(depth, replicas):
    def build_graph(importer):
        for name in "x", "h0", "y":
            step.output(name, *importer.load([name]))

    x = np.random.default_rng(3).normal(size=(depth, replicas, *ROW))
    plan = Plan(annotated=True, loops=StepLoops(1, depth, replicas))
    results, _ = execute(build_graph, x, plan)
    h0, _, y = forward(x, *WEIGHTS.values())
    for name, expected in {"x": x, "h0": h0, "y": y}.items():
        close(results[name], expected)


@pytest.mark.parametrize("accumulation", [1, 3])
def test_replicas_share_an_input_and_keep_their_own_weights(accumulation):
    x = np.random.default_rng(4).normal(size=(2, accumulation, *ROW)) * 0.3
    own = {name: np.stack([w, -0.5 * w]) for name, w in WEIGHTS.items()}
    loops = StepLoops(2, accumulation, 2, broadcast=("x",), per_replica=NAMES)
    _, store = execute(training(1), x, Plan(annotated=True, loops=loops), weights=own)
    for replica in range(2):
        w = np.stack([own[name][replica] for name in NAMES])
        for batch in x:
            w = w - RATE * sum(backward(m, *forward(m, *w), *w[1:]) for m in batch)
        close(np.stack([store[name][replica] for name in NAMES]), w)


@pytest.mark.parametrize("replicas, accumulation, stages", [(1, 1, 1), (3, 1, 1), (2, 4, 2)])
def test_a_collective_in_the_forward_pass(replicas, accumulation, stages):
    def build_graph(importer):
        x, w = importer.load(["x", "w0"])
        with step.labelled("first", "MatMul"):
            h = x @ w
        with step.labelled("second", "AllReduce"):
            y = apply(graph.AllGatherOp, h, replicas=replicas).sum(0) * h
        step.output("y", y)
        step.output("dx", *f.gradients(y.sum(), [x], constant(1.0)))

    x = np.random.default_rng(5).normal(size=(accumulation, replicas, *ROW))
    plan = Plan(stages=stages, loops=StepLoops(1, accumulation, replicas))
    results, _ = execute(build_graph, x, plan)
    h = x @ WEIGHTS["w0"]
    total = np.broadcast_to(h.sum(1, keepdims=True), h.shape)
    close(results["y"], total * h)
    close(results["dx"], 2 * total @ WEIGHTS["w0"].T)
