"""One program serves every size, and a bad size is refused before anything runs."""

import logging

import numpy as np
import pytest
from layers import unit
from sized import agree_on_all, parsed

import benday

ADD = parsed("(float[n, m] x, float[n, m] z) => (float[n, m] y) { y = Add(x, z) }")
CONVOLUTION = parsed(
    "(float[n, 2, h, w] x) => (float[?, ?, ?, ?] y) { y = Conv(x, filters) }",
    filters=unit(3, 2, 5, 5),
)


def pair(first, second):
    return {"x": unit(*first), "z": unit(*second, seed=1)}


def test_names_of_axes_are_only_labels(compilations):
    model = parsed("(float[n, n] x, float[n, n] z) => (float[?, ?] y) { y = MatMul(x, z) }")
    agree_on_all(model, [pair((m, k), (k, n)) for m, k, n in [(1, 1, 1), (3, 5, 19), (2, 0, 3)]])
    assert len(compilations) == 1


def test_a_free_axis_may_turn_out_to_broadcast(compilations, caplog):
    caplog.set_level(logging.DEBUG, "benday")
    agree_on_all(ADD, [pair((n, 7), (m, 7)) for n, m in [(3, 3), (5, 1), (1, 1), (9, 1), (0, 0)]])
    assert len(compilations) == 2
    assert caplog.messages == [
        "compiling again: node \"y\" (Add) assumed n - n_2 == 0, and now {'n': 5, 'n_2': 1}"
    ]


def test_compiling_ahead_serves_other_sizes_too(compilations):
    session = benday.InferenceSession(CONVOLUTION)
    session.compile({"x": (1, 2, 9, 9)})
    assert len(compilations) == 1
    assert session.run(None, {"x": unit(3, 2, 5, 31)})[0].shape == (3, 3, 1, 27)
    assert len(compilations) == 1


def test_inputs_that_disagree():
    session = agree_on_all(ADD, [pair((3, 7), (3, 7))])
    with pytest.raises(
        benday.InputError, match=r'"y" \(Add\): shapes \[3, 7\] and \[4, 7\] do not'
    ):
        session.run(None, pair((3, 7), (4, 7)))


@pytest.mark.parametrize("height", [0, 1, 3])
def test_an_image_smaller_than_its_filter(height):
    session = agree_on_all(CONVOLUTION, [{"x": unit(1, 2, 9, 7)}])
    with pytest.raises(
        benday.InputError, match=rf"\(Conv\): a window of \[5, 5\] .* \[{height}, 7\]"
    ):
        session.run(None, {"x": unit(1, 2, height, 7)})


@pytest.mark.parametrize("side", [1 << 19, 1 << 32, 1 << 62])
def test_sizes_past_the_memory_or_past_64_bits(side):
    model = parsed("(float[1] x, int64[2] s) => (float[?, ?] y) { e = Expand(x, s) y = Exp(e) }")
    small = {"x": unit(1), "s": np.array([3, 5])}
    session = agree_on_all(model, [small])
    with pytest.raises(benday.ResourceError, match=r'node "y" \(Exp\), needs .* GiB of memory'):
        session.run(None, small | {"s": np.array([side, side])})
    assert session.run(None, small)[0].shape == (3, 5)


def test_a_view_that_would_take_years_to_sum():
    model = parsed(
        "(float[1] x, int64[2] s) => (float[?, ?] y) { e = Expand(x, s) y = ReduceSum(e) }"
    )
    session = agree_on_all(model, [{"x": unit(1), "s": np.array([3, 5])}])
    with pytest.raises(benday.ResourceError, match="too many"):
        session.run(None, {"x": unit(1), "s": np.array([1 << 32, 1 << 32])})


def test_a_strided_feed():
    agree_on_all(ADD, [{"x": unit(7, 6).T, "z": unit(12, 7)[::2]}])


# Sizes that depend on data


def test_the_work_before_a_measure_runs_once_in_one_program(compilations, capfd):
    model = parsed(
        """(float[n] x) => (float[?] y) {
            shown = ai.graphcore.PrintTensor<title = "seen">(x)
            keep = Greater(shown, zero)  kept = Compress(shown, keep)  y = Exp(kept)
        }""",
        zero=np.float32(0),
    )
    model.opset_import.add(domain="ai.graphcore", version=1)
    session = benday.InferenceSession(model)
    for x in unit(2001), -abs(unit(5)), unit(1), unit(0), abs(unit(77)):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], np.exp(x[x > 0]), 1e-6)
        assert "".join(capfd.readouterr()).count("seen") == 1
    assert len(compilations) == 1


def test_branches_of_different_shapes(compilations):
    model = parsed(
        """(float[n, 3] x) => (float[?, ?] y) {
            total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
            chosen = If <
                then_branch = a () => (float[?, ?] twice) { twice = Concat<axis = 0>(x, x) },
                else_branch = b () => (float[?, ?] turned) { turned = Transpose(x) }
            > (positive)
            y = Softmax(chosen)
        }""",
        zero=np.float32(0),
    )
    sizes = (500, 1), (7, -1), (1, 1), (900, -1), (2, 1)
    agree_on_all(model, [{"x": abs(unit(n, 3)) * sign} for n, sign in sizes])
    assert len(compilations) == 1


def loop(body, *, outputs="", results=""):
    return parsed(
        f"""(int64 trips, float[n, 3] x, float limit) => (float[?, ?] y {outputs}) {{
            y {", rows" * bool(outputs)} = Loop <
                body = b (int64 i, bool go, float[?, ?] v)
                    => (bool again, float[?, ?] next {results}) {{
                    {body}
                    total = ReduceSumSquare<keepdims = 0>(next)  again = Less(total, limit)
                }}
            > (trips, yes, x)
        }}""",
        yes=True,
        first=[0],
        second=[1],
        end=[2**63 - 1],
        gain=np.float32(1.25),
    )


def trips():
    cases = (3, 2, 1e9), (0, 4, 1e9), (9, 1, 1e9), (2**63 - 1, 5, 90), (1, 7, 0), (2**63 - 1, 1, 33)
    return [
        {"trips": np.array(count), "x": abs(unit(n, 3)) + 1, "limit": np.array(limit, "f")}
        for count, n, limit in cases
    ]


@pytest.mark.parametrize(
    "body",
    [
        "row = ReduceMean(v, first)  next = Concat<axis = 0>(v, row)",
        "next = Concat<axis = 0>(v, v)",
        "turned = Transpose(v)  next = Mul(turned, gain)",
    ],
)
def test_a_loop_that_changes_its_shape(body, compilations):
    agree_on_all(loop(body), trips())
    assert len(compilations) == 1


def test_a_loop_that_stacks_rows_until_it_stops(compilations):
    model = loop("next = Mul(v, gain)", outputs=", float[?] rows", results=", float total")
    agree_on_all(model, trips())
    assert len(compilations) == 1


def test_a_loop_whose_steps_need_different_programs():
    """The slice is empty from some step on, which the program for earlier steps cannot do."""
    body = "tail = Slice(v, second, end, first)  flat = Reshape(tail, rows)  next = Neg(flat)"
    model = loop(f"rows = Constant<value_ints = [-1, 3]>()  {body}")
    agree_on_all(model, trips()[:3])


def test_a_part_is_planned_again_when_only_an_earlier_count_changes():
    model = parsed(
        """(float[1, m] x, float[1, m] z) => (float loss) {
            a = Mul(x, w)  a_is_on = Greater(x, zero)  a_mask = Squeeze(a_is_on, first)
            b = Mul(z, w)  b_is_on = Greater(z, zero)  b_mask = Squeeze(b_is_on, first)
            from_a = Compress(a, a_mask)  from_b = Compress(b, b_mask)
            both = Concat<axis = 0>(from_a, from_b)  loss = ReduceSumSquare<keepdims = 0>(both)
        }""",
        w=np.ones((1, 1), "f"),
        zero=np.float32(0),
        first=[0],
    )
    trainer = benday.TrainingSession(model, "loss", benday.SGD(0.0))
    on = lambda *counts: np.float32(np.arange(70_001) < np.array(counts)[:, None])
    assert trainer.step({"x": on(3, 70_001), "z": on(5, 5)})["loss"] == (3 + 70_001 + 10) / 2


def test_branches_of_two_shapes_need_only_the_memory_of_the_larger():
    model = parsed(
        """(float[n, 3] x, bool flag) => (float[?, ?] y) {
            y = If<then_branch = a () => (float[?, ?] t) { t = Neg(x) },
                   else_branch = b () => (float[?, ?] u) { u = Transpose(x) }>(flag)
        }"""
    )
    agree_on_all(model, [{"x": unit(400_001, 3), "flag": np.array(x)} for x in (True, False)])


def test_the_largest_integer_may_stand_beside_a_size():
    text = """(float[n] x, int64[2] z) => (int64[2] y) {
        size = Shape(x)  ends = Concat<axis = 0>(size, end)  y = Min(ends, z)
    }"""
    session = benday.InferenceSession(parsed(text, end=[2**63 - 1]))
    assert session.run(None, {"x": unit(5), "z": [9, 9]})[0].tolist() == [5, 9]


def test_an_empty_part_of_a_concat_may_have_any_other_sizes():
    text = "(float[a, p] x, float[b, s] z) => (float[b, t] y) { y = Concat<axis = 1>(x, z) }"
    agree_on_all(parsed(text), [pair((1, 0), (3, 5)), pair((3, 2), (3, 5)), pair((3, 0), (3, 1))])


def test_a_loop_that_a_counter_drives_has_a_gradient():
    model = parsed(
        """(float[n, 3] x, int64 trips) => (float loss) {
            count, y = Loop<body = b (int64 trip, bool go, int64 i, float[?, 3] h)
                => (bool again, int64 next, float[?, 3] new) {
                    new = Mul(h, w)  next = Add(i, one)  again = Less(next, trips)
            }>("", yes, zero, x)
            loss = ReduceSum<keepdims = 0>(y)
        }""",
        w=(w := unit(3)),
        **{"yes": True, "zero": 0, "one": 1},
    )
    trainer, x = benday.TrainingSession(model, "loss", trainable=["w"]), unit(5, 3)
    for trips in 3, 1, 4:
        found = trainer.gradients({"x": x, "trips": trips})["w"]
        np.testing.assert_allclose(found, trips * w ** (trips - 1) * x.sum(0), 1e-5)
