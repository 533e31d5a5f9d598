import numpy as np
import oracle
import pytest
from one_node import sample
from sized import agree_on_all, parsed

import benday

ROWS = [{"x": sample(n, 5)} for n in (3, 7, 2)]


def programs(session):
    return len(list(session._runner.engine.programs))


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<keepdims = 0>(x)  y = SequenceAt(s, last)",
        "s = SplitToSequence(x)  t = SequenceErase(s, one)  y = ConcatFromSequence<axis = 1>(t)",
        """s = SplitToSequence<axis = 1>(x, two)  t = SequenceInsert(s, x, last)
           y = ConcatFromSequence<axis = -1>(t)""",
        """s = SplitToSequence<keepdims = 0>(x)
           t = SequenceMap<body = b (float[5] row, float[?, 5] all) => (float[?] z) {
               z = MatMul(all, row) }>(s, x)
           y = ConcatFromSequence<axis = 1, new_axis = 1>(t)""",
        """pair = SequenceConstruct(x, x)  held = Optional(pair)  s = OptionalGetElement(held)
           y = ConcatFromSequence<axis = -1, new_axis = 1>(s)""",
    ],
)
def test_one_program_for_every_length(nodes):
    model = parsed(f"(float[n, 5] x) => (y) {{ {nodes} }}", last=-1, one=1, two=2)
    assert programs(agree_on_all(model, [{"x": sample(n, 5)} for n in (3, 7, 4)])) == 1


def listing(body, result="ConcatFromSequence<axis = 0, new_axis = 1>(all)", dtype="float"):
    text = f"""({dtype}[n, 5] x) => (y) {{
        rows = SplitToSequence<keepdims = 0>(x)  count = SequenceLength(rows)
        start = SequenceAt(rows, zero)  first = SequenceConstruct(start)
        all, end = Loop<body = b (int64 i, bool go, seq({dtype}[?]) old, {dtype}[5] h)
            => (bool again, seq({dtype}[?]) new, {dtype}[5] next) {{
                again = Identity(go)  row = SequenceAt(rows, i)  {body}
        }}>(count, yes, first, start)
        y = {result}
    }}"""
    return parsed(text, zero=0, yes=True, last=-1, axes=[0])


APPENDING = "sum = Add(h, row)  next = Tanh(sum)  new = SequenceInsert(old, next)"
READING = "top = SequenceAt(old, last)  next = Mul(top, row)  new = SequenceInsert(old, next, zero)"


def test_a_list_that_a_loop_appends_to_is_one_program():
    assert programs(agree_on_all(listing(APPENDING), ROWS)) == 1


def test_a_list_that_a_loop_reads():
    agree_on_all(listing(READING), ROWS)


def test_a_list_of_growing_elements():
    body = """end = Unsqueeze(i, axes)  part = Slice(row, axes, end)
              next = Identity(h)  new = SequenceInsert(old, part)"""
    agree_on_all(listing(body, "ConcatFromSequence<axis = 0>(all)"), ROWS)


@pytest.mark.parametrize("body", [APPENDING, READING])
def test_gradients_through_a_list(body):
    oracle.check_gradients(listing(body, dtype="double"), {"x": sample(3, 5, dtype="f8") / 3})


def test_sequences_are_fed_and_returned_as_lists():
    text = """(seq(float[?]) s, optional(float[2]) extra) => (seq(float[?]) t, bool has) {
        t = SequenceErase(s)  has = OptionalHasElement(extra)
    }"""
    session, arrays = benday.InferenceSession(parsed(text)), [sample(n) for n in (3, 1, 4)]
    assert [x.type for x in session.get_inputs()] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
    ]
    for feed, has in ({}, False), ({"extra": None}, False), ({"extra": sample(2)}, True):
        found = session.run(None, {"s": arrays} | feed)
        assert [x.tolist() for x in found[0]] == [x.tolist() for x in arrays[:2]] and found[
            1
        ] == has
    assert session.run(["t"], {"s": arrays[:1]}) == [[]]
    with pytest.raises(benday.BendayError, match=r"SequenceErase.*outside a sequence of 0"):
        session.run(None, {"s": []})
    with pytest.raises(benday.InputError, match='"s" must be a list of arrays'):
        session.run(None, {"s": sample(2, 3)})


def test_a_position_out_of_range_is_an_error():
    text = "(float[n, 5] x, int64 i) => (y) { s = SplitToSequence(x)  y = SequenceAt(s, i) }"
    with pytest.raises(benday.InputError, match=r"SequenceAt.*out of range"):
        benday.InferenceSession(parsed(text)).run(None, ROWS[0] | {"i": np.array(3)})


def test_a_sequence_is_no_tensor():
    model = parsed("(float[n, 5] x) => (y) { s = SplitToSequence(x)  y = Relu(s) }")
    with pytest.raises(
        benday.ModelError, match=r'Relu.*"s" is a sequence, where a tensor is needed'
    ):
        benday.InferenceSession(model).run(None, ROWS[0])
