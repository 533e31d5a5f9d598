"""Types that PopART takes and ONNX does not, and the gradients of integers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from popart_programs import GRADIENT, SUM, construct, ints, prepared, read, run

import popart

X = np.array([[3, 0, -2], [1, 5, 4]], "int32")


def started(x=X):
    builder = popart.Builder(opsets={"ai.onnx": 11, "ai.graphcore": 1})
    constant = lambda value, dtype="int64": builder.aiOnnx.constant(np.array(value, dtype))
    return builder, builder.addInputTensor(popart.TensorInfo(x), "x"), constant


@pytest.mark.parametrize(
    "x, build, expected",
    [
        (X, lambda ops, x, c: ops.clip([x, c(0), c(3)]), X.clip(0, 3)),
        (X, lambda ops, x, c: ops.matmul([x, c([1, 2, 3])]), X @ ints(1, 2, 3)),
        (X, lambda ops, x, c: ops.slice([x, c([1], "i4"), c([2**63 - 1])]), X[1:]),
        (X, lambda ops, x, c: ops.floor([ops.ceil([ops.round([x])])]), X),
        (X, lambda ops, x, c: ops.logical_and([x, c(2, "i4")]), X != 0),
        (X.astype("f4"), lambda ops, x, c: ops.logical_not([x]), X == 0),
        (X != 0, lambda ops, x, c: ops.isinf([x]), np.zeros(X.shape, bool)),
        (
            X.astype("f2"),
            lambda ops, x, c: ops.pad([x, c([1] * 4), c([7], "f4")]),
            np.pad(X, 1, constant_values=7).astype("f2"),
        ),
        (
            X,
            lambda ops, x, c: ops.reversesequence([x, c([2, 1, 1], "i4")]),
            ints([1, 0, -2], [3, 5, 4]),
        ),
    ],
)
def test_an_op_takes_other_types_than_its_schema_names(x, build, expected):
    builder, name, constant = started(x)
    y = build(builder.aiOnnx, name, constant)
    assert builder.getTensorShape(y) == list(expected.shape)
    assert_array_equal(run(prepared(builder, [y]), {name: x})[y], expected, strict=True)


def test_a_weight_of_64_bits_moves_in_the_type_that_the_session_reports():
    builder, x, _ = started()
    y = builder.aiOnnx.add([x, builder.addInitializedInputTensor(np.array([1, 2, 3], "i8"), "w")])
    session = prepared(builder, [y], constantWeights=False)
    assert_array_equal(read(session, "w"), ints(1, 2, 3), strict=True)
    session.writeWeights(popart.PyWeightsIO({"w": ints(4, 5, 6)}))
    session.weightsFromHost()
    assert_array_equal(run(session, {x: X})[y], X + ints(4, 5, 6), strict=True)


@pytest.mark.parametrize(
    "build, expected",
    [
        (lambda ops, x, c: ops.gather([x, c([2, 0, 2])], 1), [[1, 0, 2]] * 2),
        (lambda ops, x, c: ops.mul([ops.add([x, c(1)]), x]), 2 * X + 1),
        (lambda ops, x, c: ops.concat([x, c(np.zeros((0, 3)), "i4"), x], 0), [[2] * 3] * 2),
        (lambda ops, x, c: ops.split([ops.transpose([x])], 3)[1], [[0, 1, 0]] * 2),
        (lambda ops, x, c: ops.topk([x, c([1])])[0], [[1, 0, 0], [0, 1, 0]]),
        (lambda ops, x, c: ops.where([ops.less([x, c(2)]), ops.neg([x]), x]), 1 - 2 * (X < 2)),
    ],
)
def test_integers_have_gradients(build, expected):
    builder, x, constant = started()
    y = build(builder.aiOnnx, x, constant)
    loss = builder.aiGraphcore.identityloss([y], SUM)
    found = run(prepared(builder, [y, GRADIENT + x, GRADIENT + y], loss), {x: X})
    assert_array_equal(found[GRADIENT + y], np.ones_like(found[y]), strict=True)
    assert_array_equal(found[GRADIENT + x], np.array(expected, "int32"), strict=True)


def test_both_operands_of_an_integer_update_have_gradients():
    builder, x, constant = started()
    row = builder.addInputTensor("INT32", [1, 3])
    y = builder.aiGraphcore.dynamicupdate([x, constant([1], "u4"), row], [0], [1])
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.mul([y, constant(X)])], SUM)
    found = run(prepared(builder, [GRADIENT + x, GRADIENT + row], loss), {x: X, row: X[:1]})
    assert_array_equal(found[GRADIENT + x], X * ints([1], [0]), strict=True)
    assert_array_equal(found[GRADIENT + row], X[1:], strict=True)


def test_indices_have_no_gradient():
    builder, x, constant = started()
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.gather([constant(range(6), "i4"), x])])
    with pytest.raises(popart.popart_exception, match=r"^Anchor tensor `Gradient___x' not in"):
        construct(builder, [GRADIENT + x], loss)


def test_a_cast_from_integers_has_no_gradient():
    builder, x, _ = started()
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.cast([x], "FLOAT")])
    refusal = r"^Anchor tensor `Gradient___x' not in Ir Tensors\."
    with pytest.raises(popart.popart_exception, match=refusal):
        construct(builder, [GRADIENT + x], loss)


def test_a_cast_to_integers_has_one():
    builder, x, _ = started()
    floats = builder.addInputTensor("FLOAT", [2, 3])
    y = builder.aiOnnx.mul([builder.aiOnnx.cast([floats], "INT32"), x])
    session = prepared(builder, [GRADIENT + floats], builder.aiGraphcore.identityloss([y], SUM))
    found = run(session, {x: X, floats: np.full((2, 3), 2.5, "f4")})
    assert_array_equal(found[GRADIENT + floats], X.astype("f4"), strict=True)


def test_the_median_of_integers_has_a_gradient():
    builder, x, _ = started()
    y, _ = builder.aiGraphcore.reducemedian([x], [1])
    session = prepared(builder, [GRADIENT + x], builder.aiGraphcore.identityloss([y], SUM))
    found = run(session, {x: ints([7, 2, 5], [4, 9, 1])})
    assert_array_equal(found[GRADIENT + x], ints([0, 0, 1], [1, 0, 0]), strict=True)


def test_the_square_root_of_integers_truncates():
    builder, x, _ = started()
    y, squares = builder.aiOnnx.sqrt([x]), ints([0, 1, 8], [9, 4095**2 - 1, 2**31 - 1])
    found = run(prepared(builder, [y]), {x: squares})
    assert_array_equal(found[y], ints([0, 1, 2], [3, 4094, 46340]), strict=True)


def test_a_type_without_a_kernel_fails_only_on_the_device():
    builder, x, _ = started()
    session = construct(builder, [builder.aiOnnx.sin([x])])
    with pytest.raises(popart.popart_exception, match=r"^The data type INT32 is not supported"):
        session.prepareDevice()


def test_unsigned_labels_may_hold_a_negative_ignore_index():
    builder = popart.Builder()
    p, labels = builder.addInputTensor("FLOAT", [2, 3]), builder.addInputTensor("UINT32", [2])
    loss = builder.aiGraphcore.nllloss([p, labels], SUM, ignoreIndex=-1)
    feed = {p: np.full((2, 3), 0.25, "f4"), labels: ints(0, -1).astype("u4")}
    assert run(prepared(builder, [loss]), feed)[loss] == pytest.approx(np.log(4))
