"""The ops whose shapes and positions are PopART's own up to opset 11, and ONNX's after it."""

import numpy as np
import onnx
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import check_op, ints, normal, prepared, run

import popart

X = normal(3, 5)


def started(opset=11, **feed):
    builder = popart.Builder(opsets={"ai.onnx": opset, "ai.graphcore": 1})
    for name, x in feed.items():
        builder.addInputTensor(popart.TensorInfo(x), name)
    return builder, builder.aiOnnx, feed


def check(builder, feed, outputs, reference):
    shapes = [list(np.shape(y)) for y in reference(feed)]
    assert list(map(builder.getTensorShape, outputs)) == shapes
    check_op(builder, feed, outputs, reference)


def running_sums(builder, shape):
    body = builder.createSubgraphBuilder()
    total = body.aiOnnx.add([body.addInputTensor("FLOAT", shape) for _ in range(2)])
    body.addOutputTensor(total), body.addOutputTensor(body.aiOnnx.sin([total]))
    return body


@pytest.mark.parametrize("axis, direction", [(0, 0), (1, 0), (-1, 1)])
def test_scan_concatenates_its_outputs(axis, direction):
    builder, ops, feed = started(s=X, x=normal(3, 4, 5))
    layout = {"scan_output_axes": [axis], "scan_output_directions": [direction]}
    _, y = ops.scan(["s", "x"], 2, running_sums(builder, [3, 5]), 1, scan_input_axes=[1], **layout)
    pieces = lambda f: np.sin(f["s"] + f["x"].swapaxes(0, 1).cumsum(0))[:: 1 - 2 * direction]
    check(builder, feed, [y], lambda f: [np.concatenate(pieces(f), axis)])


def test_scan_takes_a_vector_in_pieces_of_one_element():
    builder, ops, feed = started(s=normal(1), x=normal(5))
    last, y = ops.scan(["s", "x"], 2, running_sums(builder, [1]), 1)
    sums = lambda f: f["s"] + f["x"].cumsum()
    check(builder, feed, [y, last], lambda f: [np.sin(sums(f)), sums(f)[-1:]])


def test_scan_stacks_scalars_and_sees_outer_constants():
    builder, ops, feed = started(x=normal(5, 6))
    shape, body = ops.constant(ints(2, 3, dtype="i8")), builder.createSubgraphBuilder()
    matrix = body.aiOnnx.reshape([body.addInputTensor("FLOAT", [6]), shape])
    body.addOutputTensor(matrix), body.addOutputTensor(body.aiOnnx.reducesum([matrix], keepdims=0))
    outputs = ops.scan(["x"], 2, body, 1)
    check(builder, feed, outputs, lambda f: [f["x"].reshape(10, 3), f["x"].sum(1)])


def resized(x, scale, transformation):
    n = x.shape[1]
    length = float(np.float32(n) * np.float32(scale))
    i = np.arange(int(length))
    centres = (i + 0.5) / scale - 0.5
    places = {
        "half_pixel": centres,
        "pytorch_half_pixel": centres * (length > 1),
        "align_corners": i * (n - 1) / (length - 1 or np.inf),
    }
    return np.array([np.interp(places[transformation], range(n), row) for row in x])


def resize(ops, scale, **attributes):
    """Resize-10's method has no parameters for the later attributes."""
    scales = ops.constant(np.float32([1, scale]))
    if ops.version > 10:
        return ops.resize(["x", ops.constant(np.float32([])), scales], **attributes)
    return ops.resize(["x", scales], **attributes)


@pytest.mark.parametrize("scale", [0.2, 0.3, 0.7, 1.15, 2.5])
@pytest.mark.parametrize("transformation", ["half_pixel", "pytorch_half_pixel", "align_corners"])
def test_resize_takes_a_length_that_is_not_rounded(scale, transformation):
    builder, ops, feed = started(x=X)
    y = resize(ops, scale, mode="linear", coordinate_transformation_mode=transformation)
    check(builder, feed, [y], lambda f: [resized(f["x"], scale, transformation).astype("f4")])


@pytest.mark.parametrize("transformation", [None, "align_corners"])
def test_linear_resize_10_is_the_same_op(transformation):
    builder, ops, feed = started(10, x=X)
    y = resize(ops, 1.5, mode="linear")
    if transformation:
        builder.addNodeAttribute("coordinate_transformation_mode", transformation, {y})
    expected = lambda f: [resized(f["x"], 1.5, transformation or "half_pixel").astype("f4")]
    check(builder, feed, [y], expected)


@pytest.mark.parametrize(
    "mode, scale, columns",
    [(None, 1.15, range(5)), (None, 1.3, [0, 0, 1, 2, 3, 3]), ("floor", 1.15, [0, 0, 1, 2, 3])],
)
def test_only_pytorchs_neighbours_skip_an_axis_that_keeps_its_length(mode, scale, columns):
    builder, ops, feed = started(10, x=X)
    y = resize(ops, scale)
    if mode:
        builder.addNodeAttribute("nearest_mode", mode, {y})
    check(builder, feed, [y], lambda f: [f["x"][:, columns]])


def cropped(auto_pad):
    builder, ops, feed = started(x=normal(1, 1, 4), w=normal(1, 1, 3))
    y = ops.convtranspose(["x", "w"], output_shape=[6], strides=[2])
    builder.addNodeAttribute("auto_pad", auto_pad, {y})
    return builder, feed, y


@pytest.mark.parametrize("auto_pad, start", [("NOTSET", 1), ("SAME_LOWER", 1), ("SAME_UPPER", 2)])
def test_conv_transpose_crops_to_its_output_shape(auto_pad, start):
    builder, feed, y = cropped(auto_pad)
    whole = lambda f: np.convolve(np.kron(f["x"].ravel(), np.float32([1, 0])), f["w"].ravel())
    check(builder, feed, [y], lambda f: [whole(f)[None, None, start : start + 6]])


def test_a_later_opset_crops_as_onnx_does():
    feed, attributes = cropped("")[1], {"output_shape": [6], "strides": [2]}
    node = onnx.helper.make_node(
        "ConvTranspose", [*feed], ["y"], auto_pad="SAME_UPPER", **attributes
    )
    model = oracle.make_model([node], feed, ["y"], opset=13)
    found = run(prepared(model.SerializeToString(), ["y"]), feed)["y"]
    assert_allclose(found, oracle.onnx_runtime(model, feed)[0], 1e-5)


@pytest.mark.parametrize("opset, method", [(10, "scatter"), (11, "scatterelements")])
def test_scatter_takes_the_leading_corner_of_its_updates(opset, method):
    builder, ops, feed = started(opset, x=X, updates=normal(2, 4))
    y = getattr(ops, method)(["x", ops.constant(ints([2, 0, 1])), "updates"])

    def expected(f):
        result = f["x"].copy()
        result[[2, 0, 1], range(3)] = f["updates"][0, :3]
        return [result]

    check(builder, feed, [y], expected)


@pytest.mark.parametrize(
    "index, axis, padded",
    [(ints(1, 0, 1), 1, (1, 3, 1)), (ints([1, 0, 1], [0, 0, 1]), 1, (2, 3, 1))],
)
def test_scatter_reduce_without_broadcasting_has_the_shape_of_its_index(index, axis, padded):
    builder, ops, feed = started(x=normal(3, 4, 5))
    operands = ["x", ops.constant(index)]
    y = builder.aiGraphcore.scatterreduce(operands, 2, axis, enable_index_broadcast=False)
    corner = lambda f: f["x"][tuple(map(slice, padded))]
    chosen = np.eye(2, dtype="f4")[index.reshape(padded)]
    check(builder, feed, [y], lambda f: [np.einsum("aib,aibk->akb", corner(f), chosen)])


@pytest.mark.parametrize("axes, expected", [([], X), (None, np.median(X))])
def test_the_median_reduces_all_axes_only_without_a_list(axes, expected):
    builder, _, feed = started(x=X)
    y, _ = builder.aiGraphcore.reducemedian(["x"], axes, keepdims=0)
    assert_array_equal(run(prepared(builder, [y]), feed)[y], expected, strict=True)
