"""The Builder: names, queries, annotations, subgraphs and its own errors."""

import inspect
import re

import numpy as np
import onnx
import oracle
import pytest
from onnx import helper

import popart


def refused(start):
    return pytest.raises(popart.popart_exception, match=f"^{re.escape(start)}")


def model_of(builder):
    return onnx.load_from_string(builder.getModelProto())


def last_attributes(builder):
    node = model_of(builder).graph.node[-1]
    found = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    assert isinstance(found.pop("__debug_info_id"), int)
    return found


@pytest.fixture
def b():
    return popart.Builder()


@pytest.fixture
def x(b):
    return b.addInputTensor("FLOAT", [1, 2, 4, 4])


def test_a_new_model(b, x):
    model = model_of(b)
    assert model.ir_version == 4 and not model.opset_import
    assert re.fullmatch(r"BuilderGraph_\d+", model.graph.name)
    b.aiOnnx.relu([b.aiGraphcore.gelu([x])])
    imports = [(entry.domain, entry.version) for entry in model_of(b).opset_import]
    assert imports == [("ai.graphcore", 1), ("", 10)]


def test_a_builder_has_one_opset(b):
    assert b.aiOnnxOpset9 is b.aiOnnx
    with pytest.raises(RuntimeError, match=r"^Invalid opset 'aiOnnxOpset7' selected.* as 9$"):
        _ = b.aiOnnxOpset7
    assert popart.Builder(opsets={"ai.onnx": 11, "ai.graphcore": 1}).aiOnnx.version == 11
    with pytest.raises(KeyError):
        popart.Builder(opsets={"ai.onnx": 11})


def test_names(b, x):
    info, weight = popart.TensorInfo("FLOAT", [2]), np.ones(2, np.float32)
    inputs = [b.addInputTensor(info, name) for name in ("", "x", popart.DebugContext("x"))]
    assert [x, *inputs] == ["input", "input/1", "x", "x/1"]
    assert [b.addInitializedInputTensor(weight) for _ in "ab"] == ["init_input", "init_input/1"]
    assert b.aiOnnx.split([x], 2, 1) == ["Split:0", "Split:1"]
    with refused("Add has invalid number of inputs 1"):
        b.aiOnnx.add([x])
    assert b.aiOnnx.add([x, x], "sum") == "Add:0/1"
    with b.nameScope("enc"), b.nameScope("attn"):
        assert b.aiOnnx.add([x, x]) == "enc/attn/Add:0"
        assert b.getNameScope("q") == "enc/attn/q"
    assert b.reshape_const(b.aiOnnx, [x], [-1], "flat") == "Reshape:0"
    names = [node.name for node in model_of(b).graph.node]
    assert names == ["", "sum", "enc/attn/Add", "flat_const", "flat"]
    assert b.getValueTensorIds()[-2:] == ["Constant:0", "Reshape:0"]
    assert b.getTrainableTensorIds() == b.getInputTensorIds()[-2:]
    assert b.isInitializer("init_input") and not b.isInitializer(x)


def test_siblings_may_share_names(b, x):
    branches = [b.createSubgraphBuilder() for _ in "ab"]
    for branch in branches:
        assert branch.aiOnnx.relu([x]) == "Relu:0"
        branch.addOutputTensor("Relu:0")
    assert b.aiOnnx.relu([x]) == "Relu:0/1"
    (y,) = b.aiOnnx.logical_if([b.addInputTensor("BOOL", [])], 1, *branches, name="choice")
    assert b.getTensorShape(y) == [1, 2, 4, 4]


def test_calls_and_loops_run_in_benday(b, x):
    callee = b.createSubgraphBuilder()
    callee.addOutputTensor(callee.aiGraphcore.scale([callee.addUntypedInputTensor()], 3))
    (tripled,) = b.aiGraphcore.call([x], 1, callee)
    assert b.getTensorShape(tripled) == [1, 2, 4, 4]
    body = b.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    carried = body.addInputTensor("FLOAT", [1, 2, 4, 4])
    body.addInputTensorFromParentGraph(x)
    body.addOutputTensor(body.aiOnnx.add([carried, x]))
    count, go = b.aiOnnx.constant(np.array(4)), b.aiOnnx.constant(np.array(True))
    (y,) = b.aiOnnx.loop([count, go, tripled], 1, body)
    b.addOutputTensor(y)
    assert b.getTensorShape(y) == [1, 2, 4, 4] and b.getOutputTensorIds() == [y]
    np.testing.assert_array_equal(oracle.run(model_of(b), {x: np.ones((1, 2, 4, 4), "f4")})[0], 7)
    with refused(
        "For CallOp 'f', number of inputs (2) does not match that of the callee subgraph (1)"
    ):
        b.aiGraphcore.call([x, x], 1, callee, "f")


@pytest.mark.parametrize("opset, count", [*enumerate([95, 102, 104, 123, 137, 156], 6)])
def test_each_opset_has_its_methods(opset, count):
    ops = popart.Builder().aiOnnxOpsetVersion(opset)
    assert sum(callable(member) for member in vars(type(ops)).values()) == count


@pytest.mark.parametrize(
    "opset, expected",
    [
        (10, "conv(args, dilations=[], group=1, kernel_shape=[], pads=[], strides=[]"),
        (10, "gemm(args, alpha=1.0, beta=1.0, transA=0, transB=0"),
        (10, "batchnormalization(args, num_outputs, epsilon=1e-05, momentum=0.9"),
        (10, "split(args, num_outputs, axis=0, split=[]"),
        (10, "reducesum(args, axes=None, keepdims=1"),
        (10, "pad(args, pads, mode='constant', value=0.0"),
        (10, "loop(args, num_outputs, body"),
        (10, "constantofshape(args, value"),
        (10, "randomnormal(shape, dtype=1, mean=0.0, scale=1.0, seed=None"),
        (11, "constant(value, is_value_sparse=False"),
        (9, "slice(args, ends, starts, axes=[]"),
        (9, "topk(args, k, axis=-1"),
        (6, "add(args, axis=None, broadcast=0"),
    ],
)
def test_signatures(opset, expected):
    name = expected.partition("(")[0]
    method = getattr(popart.Builder().aiOnnxOpsetVersion(opset), name)
    plain = [
        str(p.replace(annotation=p.empty)) for p in inspect.signature(method).parameters.values()
    ]
    assert f"{name}({', '.join(plain)}" == f"{expected}, debugContext=''"


def test_which_attributes_are_stored(b, x):
    matrix = b.aiOnnx.flatten([x])
    b.aiOnnx.gemm([matrix] * 3, 1, 2, transB=np.int64(1))
    assert last_attributes(b) == {"beta": 2.0, "transA": 0, "transB": 1}
    b.aiOnnx.reducesum([x], [])
    assert last_attributes(b) == {"axes": [], "keepdims": 1}
    assert b.aiOnnx.maxpool([x], 1, (2, 2)) == ["MaxPool:0"]
    assert last_attributes(b) == {"ceil_mode": 0, "kernel_shape": [2, 2], "storage_order": 0}
    assert b.getTensorDtypeString(b.aiOnnx.cast([x], "INT32")) == "int32"
    b.aiGraphcore.nllloss([x, x], popart.ReductionType.NoReduction)
    assert last_attributes(b) == {"inputIsLogProbability": 0, "reduction": b"None"}
    b.aiGraphcore.multiconv([[x, x], [x, x]], strides=[[1, 1], [2, 2]], partialsTypes=["a", "b"])
    expected = {"__partials_type": [b"a", b"b"], "numConvs": 2, "strides": [1, 1, 2, 2]}
    assert last_attributes(b) == expected
    assert model_of(b).graph.node[-1].input == [x, x, "", x, x, ""]
    b.customOp("Mine", 1, "my.domain", [x], {"a": 1, "b": 0.5, "c": [1, 2], "d": "e"})
    assert last_attributes(b) == {"a": 1, "b": 0.5, "c": [1, 2], "d": b"e"}


GRAPHCORE = [
    *[
        (name, "x", (), [2, 4, 6])
        for name in """gelu geluerf swish expm1 log1p detach nop round nearbyint tensorremap
        printtensor replicatedallreduce sort""".split()  # noqa: SIM905
    ],
    *[(name, "xx", (), [2, 4, 6]) for name in ("atan2", "fmod", "remainder", "scaledadd")],
    *[(f"bitwise{name}", "ii", (), [4]) for name in ("and", "or", "xor", "xnor")],
    ("bitwisenot", "i", (), [4]),
    ("copyvarupdate", "vv", (), [4]),
    ("identityloss", "x", (), []),
    ("l1loss", "x", (0.1, popart.ReductionType.NoReduction), [2, 4, 6]),
    ("nllloss", "mi", (), []),
    ("ctcloss", "xkii", (popart.ReductionType.NoReduction,), [4]),
    ("ctcbeamsearchdecoder", "xi", (0, 5, 2), [4, 2]),
    ("scale", "x", (2,), [2, 4, 6]),
    ("incrementmod", "i", (1, 3), [4]),
    ("slice", "x", ([3], [1], [2]), [2, 4, 2]),
    ("reverse", "x", ([0],), [2, 4, 6]),
    ("subsample", "x", ([1, 3, 2],), [2, 2, 3]),
    ("depthtospace", "w", (2, "DCR"), [4, 1, 2, 2]),
    ("groupnormalization", "xvv", (2,), [2, 4, 6]),
    ("batchnormalization", "xvvvv", (5,), [2, 4, 6]),
    ("lstm", "xg", (0,), [4, 2]),
    ("shapeddropout", "x", ([4, 1],), [2, 4, 6]),
    ("normalize_image", "mcc", (), [4, 4]),
    ("dynamicslice", "xo", ([2], [3]), [2, 4, 3]),
    ("dynamicupdate", "xox", ([2], [6]), [2, 4, 6]),
    ("dynamicadd", "xox", ([2], [6]), [2, 4, 6]),
    ("dynamiczero", "xo", ([2], [3]), [2, 4, 6]),
    ("scatterreduce", "xi", (7, 1, popart.ScatterReduction.Max), [2, 7, 6]),
    ("groupedscatterreduce", "mk", (7, 1, popart.ScatterReduction.Sum, 4), [4, 7]),
    ("groupedgather", "xk", (2,), [2, 4, 4, 3]),
    ("reducemedian", "x", ([1],), [2, 1, 6]),
    ("bucketize", "xv", (), [2, 4, 6]),
    ("sequenceslice", "xxiii", (), [2, 4, 6]),
    ("splinebasis", "mcc", (1,), [4, 8]),
    ("splineweighting", "qgmk", (), [4, 2]),
    (
        "replicatedreducescatter",
        "x",
        (None, popart.CommGroup(popart.CommGroupType.Consecutive, 5)),
        [10],
    ),
]


@pytest.mark.parametrize(
    "method, inputs, arguments, shape", GRAPHCORE, ids=[c[0] for c in GRAPHCORE]
)
def test_graphcore_shapes(b, method, inputs, arguments, shape):
    floats = {"x": [2, 4, 6], "v": [4], "m": [4, 3], "c": [3], "g": [4, 8, 2], "q": [4, 8]}
    shapes = floats | {"w": [4, 4, 1, 1], "i": [4], "k": [4, 3], "o": [1]}
    ids = [b.addInputTensor("INT32" if key in "iko" else "FLOAT16", shapes[key]) for key in inputs]
    result = getattr(b.aiGraphcore, method)(ids, *arguments)
    y = result if isinstance(result, str) else result[0]
    assert b.getTensorShape(y) == shape
    assert b.getTensorDtypeString(y) == (
        "int32" if inputs[0] == "i" or method == "bucketize" else "float16"
    )


def test_inference(b, x):
    assert b.getTensorShape(b.reshape_const(b.aiOnnx, [x], [8, -1])) == [8, 4]
    assert b.getTensorShape(b.aiGraphcore.reshape(x, [0, -1])) == [1, 32]
    zeros = b.aiGraphcore.init([3], popart.DataType.INT32, popart.InitType.Zero, "zeros")
    assert (b.getTensorShape(zeros), b.getTensorDtypeString(zeros)) == ([3], "int32")
    assert b.getTensorShape(b.aiOnnx.relu([zeros])) == [3]
    failed = b.aiOnnx.relu([b.aiOnnx.matmul([x, b.addInputTensor("FLOAT", [5, 5])])])
    assert (b.getTensorShape(failed), b.getTensorDtypeString(failed)) == ([], "undefined")
    assert b.aiGraphcore.abort() is None


def test_contexts_nest_and_restore(b, x):
    first = b.virtualGraph(1)
    with first, b.pipelineStage(value=2), b.outlineAttributes({"k": 1}), b.schedulePriority(3):
        with b.virtualGraph(5), b.outlineAttributes({"k": 2, "a": "b"}), b.executionPhase():
            y = b.aiOnnx.relu([x])
        assert (b.getVirtualGraph(), b.getPipelineStage(), b.hasExecutionPhase()) == (1, 2, False)
    assert b.getVirtualGraph(y) == 5 and not b.hasVirtualGraph() and not b.hasPipelineStage()
    assert last_attributes(b) == {
        "__execution_phase": 0,
        "__ipu_number": 5,
        "__outline": [b"a", b"b", b"k", b"1"],
        "__pipeline_stage": 2,
        "__schedule_priority": 3.0,
    }
    with refused("Node already has attribute __ipu_number."):
        b.virtualGraph([y], 0)
    location = popart.TensorLocation(
        popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On
    )
    with first, b.outputTensorLocation(location), b.commGroup(1, 2):
        (kept,) = b.checkpointOutput([y])
    assert kept == "Identity:0" and last_attributes(b) == {
        "__collectiveCommGroup": [1, 2],
        "__exclude_patterns": [b"PreUniRepl", b"PostNRepl"],
        "__ipu_number": 1,
        "__output_tensor_location": [1, 0, 0, 1, 0, 0],
        "__recompute_output_in_backward_pass": 1,
    }


def test_annotations_of_one_node(b, x):
    y = b.aiOnnx.matmul([x, x])
    assert b.getPartialsType(y) == "FLOAT"
    b.setPartialsType(y, "Half")
    b.setAvailableMemoryProportion(y, 1)
    b.setAvailableMemoryProportion({y}, 0.5)
    b.setSerializeMatMul({y}, "reducing_dim", 2, True)
    b.setInplacePreferences(y, {"b": 1, "a": 2})
    b.recomputeOutputInBackwardPass(y)
    assert b.getPartialsType(y) == "Half" and b.getRecomputeOutputInBackwardPass(y)
    assert last_attributes(b) == {
        "__partials_type": b"Half",
        "__available_memory": 0.5,
        "__serialize_matmul_mode": b"reducing_dim",
        "__serialize_matmul_factor": 2,
        "__serialize_matmul_precision": 1,
        "__inplace_op_names": [b"a", b"b"],
        "__inplace_op_priorities": [2.0, 1.0],
        "__recompute_output_in_backward_pass": 2,
    }


@pytest.mark.parametrize(
    "kind, value",
    {
        "Int64": 3,
        "Float": 2.0,
        "String": "s",
        "Int64Vector": [1],
        "FloatVector": [1.0],
        "StringVector": ["s"],
    }.items(),
)
def test_node_attributes(b, x, kind, value):
    node = set(b.aiOnnx.split([x], 2, 1))
    b.addNodeAttribute("test", value, node)
    assert getattr(b, f"get{kind}NodeAttribute")("test", node) == value
    assert b.getAllNodeAttributeNames(node) == ["__debug_info_id", "axis", "test"]
    b.removeNodeAttribute("test", node)
    assert not b.nodeHasAttribute("test", node)


def test_input_settings_go_in_the_metadata(b):
    settings = popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    b.addInputTensor(popart.TensorInfo("FLOAT", []), settings, "a")
    b.addInputTensor("FLOAT", [], settings, "b")
    b.embedReplicationFactor(4)
    grouped = popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Orthogonal, 2))
    w = b.addInitializedInputTensor(np.ones((2, 3), np.float32), grouped, "w")
    metadata = {entry.key: entry.value for entry in model_of(b).metadata_props}
    keys = ["__replicated_stream_mode/a", "__replicated_stream_mode/b", "__comm_group_type/w"]
    assert [metadata[key] for key in [*keys, "__replicationFactor"]] == ["0", "1", "2", "4"]
    assert b.getTensorShape(w) == [3]


ERRORS = {
    "Relu has invalid number of inputs 0": lambda b, x: b.aiOnnx.relu([]),
    "Dropout has an invalid number of outputs": lambda b, x: b.aiOnnx.dropout([x], 3),
    "Unknown tensor 'y'": lambda b, x: b.aiOnnx.relu(["y"]),
    "Unknown tensor ''": lambda b, x: b.aiOnnx.add([x, ""]),
    "y is not an known tensor": lambda b, x: b.getTensorShape("y"),
    "Length of strides vector 1 != number of spatial dimensions 2": lambda b, x: b.aiOnnx.conv(
        [x, x], strides=[1]
    ),
    "Length of dilations vector 3": lambda b, x: b.aiOnnx.conv([x, x], [1, 1, 1]),
    "Padding vector (length 2) does not have 2 values for each spatial": lambda b, x: (
        b.aiOnnx.averagepool([x], [2, 2], pads=[1, 1])
    ),
    "Window parameter values combine to give invalid spatial output shape: [-1 3]": lambda b, x: (
        b.aiOnnx.maxpool([x], 1, [6, 2])
    ),
    "kernel_shape, [3 3], does not match": lambda b, x: b.aiOnnx.conv([x, x], kernel_shape=[3, 3]),
    "Padding vector (length 2) doesn't contain 2 entries": lambda b, x: b.aiOnnx.pad([x], [1, 1]),
    "Output 'Pad:0'": lambda b, x: b.aiOnnx.pad([x], [-1] * 8),
    "Strides invalid. 0 stride at index 1": lambda b, x: b.aiGraphcore.subsample([x], [1, 0]),
    "Can not add untyped tensors to the top-level graph.": lambda b, x: b.addUntypedInputTensor(),
    "Could not find a node with outputs": lambda b, x: b.virtualGraph(b.aiOnnx.split([x], 2, 1)[0]),
    "Node does not have an attribute a.": lambda b, x: b.getInt64NodeAttribute(
        "a", {b.aiOnnx.relu([x])}
    ),
    "Cannot remove attribute a as it does not exist.": lambda b, x: b.removeNodeAttribute(
        "a", {b.aiOnnx.relu([x])}
    ),
    "Attribute axis is not a": lambda b, x: b.getFloatNodeAttribute(
        "axis", {b.aiOnnx.softmax([x])}
    ),
    "Execution phase not set in current scope": lambda b, x: b.getExecutionPhase(),
    "availableMemoryProportion must be in (0,1]": lambda b, x: b.setAvailableMemoryProportion(x, 0),
    "Unsupported mat mul serialization mode 'm'": lambda b, x: b.setSerializeMatMul({x}, "m"),
    "Builder::setPartialsType should only be called on operators: Conv, MatMul": lambda b, x: (
        b.setPartialsType(b.aiOnnx.relu([x]), "HALF")
    ),
    "No numpy type float64 registered": lambda b, x: b.addInitializedInputTensor(np.ones(2)),
    "no ONNX type REAL": lambda b, x: b.addInputTensor("REAL", [2]),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors(b, x, message):
    with refused(message):
        ERRORS[message](b, x)


@pytest.mark.parametrize("arguments", [(0, 0), ("input",), (["input"], 1.5), (["input"], 1, "", 0)])
def test_arguments_of_the_wrong_type(b, arguments):
    with pytest.raises(TypeError, match=r"^softmax\(\): incompatible function arguments\. The"):
        b.aiOnnx.softmax(*arguments)


@pytest.mark.parametrize("reduction", [popart.ReductionType.Sum, popart.ReductionType.NoReduction])
def test_the_shape_of_a_loss_does_not_ask_whether_its_operands_agree(reduction):
    builder = popart.Builder()
    x, labels = builder.addInputTensor("FLOAT16", [2, 3]), builder.addInputTensor("INT32", [7])
    ops, is_reduced = builder.aiGraphcore, reduction == popart.ReductionType.Sum
    losses = [
        (ops.nllloss([x, labels], reduction), [7]),
        (ops.l1loss([x], 1.0, reduction), [2, 3]),
        (ops.identityloss([x], reduction), [2, 3]),
    ]
    for loss, shape in losses:
        assert builder.getTensorShape(loss) == ([] if is_reduced else shape)
        assert builder.getTensorDtypeString(loss) == "float16"


def test_how_an_opset_prints():
    builder = popart.Builder()
    assert [str(builder.aiOnnx), str(builder.aiOnnxOpset10)] == ["AiOnnx10"] * 2


def test_internal_operations_are_listed_on_request():
    for listing in popart.getSupportedOperations, popart.getSupportedOperationsDefinition:
        extra = {x.type for x in {*listing(True)} - {*listing(False)}}
        assert {"MatMulGrad", "AdamVarUpdate"} <= extra and "MatMul" not in extra
