"""`PyStepIOCallback`: the order of its calls, and inputs that depend on outputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import W, chain, modelled, normal, prepared, quadratic, read, run, unary

import popart


def test_callbacks_move_one_micro_batch_at_a_time():
    (builder, y), data, results, done = unary("neg"), normal(6, 3, 5), np.empty((6, 3, 5), "f4"), []
    fetch, place = lambda id, _: data[done.count(id)], lambda id: results[done.count(id)]
    session = prepared(builder, [y], batches=3, replicas=2)
    session.run(popart.PyStepIOCallback(fetch, done.append, place, done.append))
    assert_array_equal(results, -data)


def test_callbacks_take_one_micro_batch_of_every_tensor_before_the_next():
    builder = popart.Builder()
    a, b = (builder.addInputTensor("FLOAT", [1], name) for name in "ab")
    anchors = [builder.aiOnnx.add([a, b]), builder.aiOnnx.mul([a, b])]
    taken, given, buffer = [], [], np.zeros(1, "f4")
    fetch = lambda name, prefetch: np.full(1, 1 + len(taken) // 2, "f4")
    placed = lambda name: given.append(buffer.item())
    stepio = popart.PyStepIOCallback(fetch, taken.append, lambda name: buffer, placed)
    prepared(builder, anchors, batches=3).run(stepio)
    assert (taken, given) == ([a, b] * 3, [2, 1, 4, 4, 6, 9])


class Feedback:
    """Feeds each replica its own last output."""

    def __init__(self, first):
        self.values, self.fed = list(first), 0
        self.stepio = popart.PyStepIOCallback(self.fetch, self.fetched, self.place, lambda id: None)

    def fetch(self, id, prefetch):
        return self.values[self.fed]

    def fetched(self, id):
        self.fed += 1

    def place(self, id):
        self.values.append(np.full_like(self.values[0], np.nan))
        return self.values[-1]


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_input_may_be_an_earlier_output_of_the_run(replicas):
    builder, y = unary("sin")
    feedback, expected = Feedback(first := normal(replicas, 3, 5)), [first]
    session = prepared(builder, [y], batches=3, replicas=replicas)
    for _ in range(2):
        session.run(feedback.stepio)
    for _ in range(6):
        expected.append(np.sin(expected[-1]))
    assert_allclose(feedback.values, np.concatenate(expected), 1e-5)


def test_a_micro_batch_may_be_the_output_of_the_one_before():
    builder, loss = quadratic()
    session = prepared(builder, ["Mul:0"], loss, popart.ConstSGD(0.01), batches=2, accumulation=3)
    feedback, w = Feedback([x := np.ones_like(W)]), W
    session.run(feedback.stepio)
    for _ in range(2):
        w, x = w - 0.02 * w * x * (1 + w + w**2), x * w**3
    assert_allclose(feedback.values[-1], x, 1e-4)
    assert_allclose(read(session, "w"), w, 1e-5)


def test_a_pipeline_exchanges_between_its_batches():
    builder, loss = chain([normal(3, 3, seed=i) for i in range(2)], [0, 1])
    fields = {"virtualGraphMode": popart.VirtualGraphMode.Manual, "enablePipelining": True}
    start = lambda batches: prepared(
        builder, ["Tanh:0"], loss, batches=batches, accumulation=3, device=modelled(2), **fields
    )
    feedback, stepwise = Feedback(first := normal(3, 2, 3)), start(1)
    start(2).run(feedback.stepio)
    second = run(stepwise, {"x": first})["Tanh:0"]
    assert_array_equal(feedback.values[3:], [*second, *run(stepwise, {"x": second})["Tanh:0"]])


def test_a_callback_that_raises_leaves_the_weights_as_they_were():
    builder, loss = quadratic()
    session, feedback = prepared(builder, [], loss, batches=3), Feedback([W, W])
    with pytest.raises(IndexError):
        session.run(feedback.stepio)
    assert_array_equal(read(session, "w"), W)
    run(session, {"x": np.zeros((3, 3, 5), "f4")})
    assert feedback.fed == 2
