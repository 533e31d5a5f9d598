import numpy as np
import oracle
import pytest
from layers import agrees, assert_close, node, reference, subgraph, unit

from benday.dialects import graph
from benday.support.errors import ModelError, UnsupportedError

X = unit(3)
COUNTER = {"i": ("int64", []), "go": ("bool", [])}
VECTOR = ("float32", [None])
CONSTANTS = {"zero": [0], "one": [1], "limit": np.float32(40), "two": np.float32(2), "four": 4}


def model_of(last, feed, opset=17):
    return oracle.make_model([last], feed, list(last.output), CONSTANTS, opset), feed


def control_ops(model, feed):
    finish = lambda importer: importer.load(y.name for y in model.graph.output)
    module, _ = oracle.import_graph(model, feed, finish)
    kinds = graph.IfOp | graph.WhileOp | graph.ForOp
    return [op.name for op in module.walk() if isinstance(op, kinds)]


def branch(op_type, inputs, **attributes):
    return subgraph({}, op_type, node(op_type, inputs, op_type, **attributes))


def choice(then, otherwise, condition="c", output="y"):
    return node("If", condition, output, then_branch=then, else_branch=otherwise)


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize(
    ("otherwise", "expected"),
    [
        (branch("Exp", "x"), ["graph.if"]),
        (branch("Concat", "x x", axis=0), []),
        (branch("Compress", "x keep"), []),
        (branch("Expand", "two size"), ["graph.if"]),
    ],
    ids=["same shape", "other shape", "shape from data", "shape from an input"],
)
def test_if(otherwise, expected, taken):
    feed = {"c": np.array([taken]), "x": X, "keep": X > 0, "size": np.array([3])}
    case = model_of(choice(branch("Neg", "x"), otherwise), feed)
    agrees(*case)
    assert control_ops(*case) == expected


def test_a_branch_that_does_not_fit_fails_only_if_taken():
    last = choice(branch("Squeeze", "x zero"), branch("Neg", "x"))
    assert_close(oracle.run(*model_of(last, {"c": np.array(False), "x": X}))[0], -X)
    with pytest.raises(ModelError, match="Squeeze"):
        oracle.run(*model_of(last, {"c": np.array(True), "x": X}))


def doubling(outputs, *, breaks=True, grows=False):
    """A body that doubles a vector's values or its length, until its sum reaches the limit."""
    return subgraph(
        {**COUNTER, "v": VECTOR},
        outputs,
        node("Concat", "v v", "next", axis=0) if grows else node("Mul", "v two", "next"),
        node("ReduceSum", "next", "total", keepdims=0),
        node("Less", "total limit", "again") if breaks else node("Identity", "go", "again"),
    )


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize(
    ("inputs", "breaks", "count"),
    [
        ("four -", False, 0),
        ("n c", False, 3),
        ("n c", True, 2**63 - 1),
        ("n c", True, 2),
        ("- c", True, 0),
        ("n -", True, 9),
    ],
)
def test_loop(inputs, breaks, count, stacks, grows):
    body = doubling("again next" + " total" * stacks, breaks=breaks, grows=grows)
    feed = {"n": np.array(count), "c": np.array(True), "x": abs(X) + 1}
    agrees(*model_of(node("Loop", f"{inputs} x", "y" + " ys" * stacks, body=body), feed))


@pytest.mark.parametrize(("count", "start"), [(0, True), (-3, True), (5, False)])
def test_a_loop_that_never_runs(count, start):
    last = node("Loop", "n c x", "y ys", body=doubling("again next next"))
    y, ys = oracle.run(*model_of(last, {"n": np.array(count), "c": np.array(start), "x": X}))
    assert_close(y, X)
    assert ys.shape == (0, 3)


@pytest.mark.parametrize(("breaks", "expected"), [(False, "graph.for"), (True, "graph.while")])
def test_loops_are_not_unrolled(breaks, expected):
    last = node("Loop", "four - x", "y", body=doubling("again next", breaks=breaks))
    assert control_ops(*model_of(last, {"x": X})) == [expected]


def test_an_endless_loop_is_refused():
    last = node("Loop", "- - x", "y", body=doubling("again next", breaks=False))
    with pytest.raises(UnsupportedError, match="always true"):
        oracle.run(*model_of(last, {"x": X}))


def test_a_shape_that_follows_the_counter():
    body = subgraph(
        {**COUNTER, "v": VECTOR},
        "again next",
        node("Identity", "go", "again"),
        node("Add", "i one", "end"),
        node("Slice", "x zero end", "head"),
        node("ReduceSum", "head", "total"),
        node("Add", "v total", "next"),
    )
    agrees(*model_of(node("Loop", "four - x", "y", body=body), {"x": X}))


def test_a_branch_within_a_loop():
    body = subgraph(
        {**COUNTER, "v": VECTOR},
        "again next",
        node("Identity", "go", "again"),
        node("Less", "i one", "first"),
        choice(branch("Exp", "x"), branch("Mul", "v x"), "first", "next"),
    )
    case = model_of(node("Loop", "four - x", "y", body=body), {"x": X})
    agrees(*case)
    assert control_ops(*case) == ["graph.for", "graph.if"]


def test_a_random_stop_agrees_with_the_stacked_draws():
    body = subgraph(
        COUNTER,
        "again draw",
        node("RandomUniform", "", "draw", shape=[1], high=44.0),
        node("Less", "draw limit", "again"),
    )
    (draws,) = oracle.run(*model_of(node("Loop", "- -", "ys", body=body), {}))
    assert (draws[:-1] < 40).all() and draws[-1] >= 40


ACCUMULATE = subgraph(
    {"state": VECTOR, "a": VECTOR, "b": VECTOR},
    "next out",
    node("Mul", "state a", "product"),
    node("Add", "product b", "next"),
    node("Neg", "next", "out"),
)


@pytest.mark.parametrize("directions", [[0, 0], [1, 0]])
def test_scan_along_other_axes(directions):
    last = node(
        "Scan",
        "x a b",
        "y ys",
        body=ACCUMULATE,
        num_scan_inputs=2,
        scan_input_axes=[0, -1],
        scan_input_directions=directions,
        scan_output_axes=[1],
        scan_output_directions=directions[:1],
    )
    agrees(*model_of(last, {"x": X, "a": unit(5, 3), "b": unit(3, 5)}))


def test_scan_of_empty_rows():
    last = node("Scan", "x a a", "y ys", body=ACCUMULATE, num_scan_inputs=2)
    agrees(*model_of(last, {"x": X[:0], "a": unit(5, 0)}), reference)


def test_batched_scan_with_lengths():
    last = node("Scan", "n x a b", "y ys", body=ACCUMULATE, num_scan_inputs=2, directions=[0, 1])
    feed = {"n": np.array([5, 2]), "x": unit(2, 3), "a": unit(2, 5, 3), "b": unit(2, 5, 3, seed=1)}
    states, outputs = feed["x"].copy(), np.zeros((2, 5, 3), "float32")
    for row, length in enumerate(feed["n"]):
        for step in range(length):
            states[row] = states[row] * feed["a"][row, step] + feed["b"][row, length - 1 - step]
            outputs[row, step] = -states[row]
    agrees(*model_of(last, feed, opset=8), lambda *_: [states, outputs])
