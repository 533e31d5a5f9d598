"""The refusals that programs compare word for word, and which of several faults is reported."""

import re

import numpy as np
import onnx
import pytest
from popart_programs import SUM, chain, construct, ints, modelled, normal, one_op, quadratic

import popart


def says(message):
    """All of it. Three dots stand for any text."""
    pattern = ".*".join(map(re.escape, message.split("...")))
    return pytest.raises(popart.popart_exception, match=rf"(?s)\A{pattern}\Z")


longs = lambda *values: ints(*values, dtype="i8")
floats = lambda *values: np.float32(values)
IMAGE, KERNEL = [1, 1, 5, 5], [1, 1, 3, 3]
MULTICONV = "MultiConvOp 'both'"


def test_faults_in_names_and_files():
    builder, _ = quadratic()
    with says("Could not find a node with outputs a ,b. Must specify all outputs of a node"):
        builder.addNodeAttribute("x", 1, {"b", "a"})
    with says(
        "Failed to load a ModelProto from the string 'none.onnx'.\nCheck that it is either a "
        "valid path to an existing onnx model file, or is a valid onnx ModelProto string."
    ):
        popart.Builder("none.onnx")
    with says("TensorId x not in the model initalizers"):
        popart.GraphTransformer(builder.getModelProto()).convertInitializersToConstants(["x"])
    session = construct(builder, ["Mul:0"])
    with says(
        "Cannot call writeWeights when constantWeights is set. Set `constantWeights` to False in "
        "the `SessionOption`s when initialising the session to enable this behaviour."
    ):
        session.writeWeights(popart.PyWeightsIO({}))


def test_the_builder_multiplies_by_the_repeats_of_a_tile():
    with says(
        "Output 'Tile:0' of node '' has invalid shape, [4 -3]. Values must be non-negative in "
        "each shape dimension."
    ):
        one_op("tile", [[2, 3], longs(2, -1)])
    builder, (y,) = one_op("tile", [[2, 3], longs(2)])
    assert builder.getTensorShape(y) == []


@pytest.mark.parametrize(
    "counts, attributes, message",
    [
        ([], {}, f"{MULTICONV} has no input tensors. Provide at least one set of inputs"),
        (
            [2, 1],
            {},
            f"Each convolution of {MULTICONV} must have at least two inputs - data and weights",
        ),
        (
            [4],
            {},
            f"Each convolution of {MULTICONV} can have at most three inputs - data, weights, "
            "and bias",
        ),
        (
            [2],
            {"pads": [[], []]},
            f"For {MULTICONV}, number of pads parameter sets (2) does not match the "
            "number of input sets (1)",
        ),
        (
            [2, 2],
            {"strides": [[1, 1], [1]]},
            "Length of strides vector 1 != number of spatial dimensions 2",
        ),
        (
            [2],
            {"inDilations": [[1]]},
            "Length of inDilations vector 1 != number of spatial dimensions 2",
        ),
        (
            [2],
            {"dilations": [[3, 3]]},
            "Window parameter values combine to give invalid spatial output shape: [-1 -1]",
        ),
    ],
)
def test_faults_in_a_multiconv(counts, attributes, message):
    builder = popart.Builder()
    operands = [builder.addInputTensor("FLOAT", x) for x in (IMAGE, KERNEL, [1], [1])]
    with says(message):
        builder.aiGraphcore.multiconv(
            [operands[:n] for n in counts], debugContext="both", **attributes
        )


def test_faults_in_the_shape_of_an_input():
    builder, (y,) = one_op("relu", [[2, 3, 4]])
    model = onnx.load_from_string(builder.getModelProto())
    declared = model.graph.input[0].type.tensor_type
    unknown = "Input tensor 'input' must be specified in InputShapeInfo, as it has shape "
    declared.shape.dim[2].dim_value = -1
    with says(unknown + "[2, 3, -1], which uses an unknown value '-1'."):
        construct(model.SerializeToString(), [y])
    declared.shape.dim[0].dim_param = "batch"
    with says(unknown + "[batch, 3, -1], which uses an unknown value 'batch'."):
        construct(model.SerializeToString(), [y])
    declared.ClearField("shape")
    with says(
        "Could not find tensor input in InputShapeInfo, but no shape is specified in the onnx model"
    ):
        construct(model.SerializeToString(), [y])


def needs(opid, name, id):
    return (
        f"Need the value of the ai.onnx.{opid} input '{name}' to determine the output shape, but "
        "was unable because [Tensor::getDataViaGraphTraversal] Could not work out tensor data for "
        f"{id}."
    )


FED, REPEATS = ("INT64", [1]), "'Repeats' tensor `Constant:0'"
REVERSE = "ReverseOp 'Op(ai.graphcore.Reverse:1, inputs=[input], outputs=[Reverse:0])'"
RNN, LSTM = [[4, 2, 3], [1, 5, 3], [1, 5, 5]], [[4, 2, 3], [1, 20, 3], [1, 20, 5], [1, 40]]
NEW = {"opset": 11}


@pytest.mark.parametrize(
    "op, attributes, message",
    [
        (("reshape", [[2], FED]), {}, needs("Reshape:5", "shape", "input/1")),
        (("expand", [[2], FED]), {}, needs("Expand:8", "shape", "input/1")),
        (("slice", [[2], FED, longs(1)]), {}, needs("Slice:10", "starts", "input/1")),
        (("slice", [[2], longs(0), FED]), {}, needs("Slice:10", "ends", "input/1")),
        (("slice", [[2], longs(0), longs(1), FED]), {}, needs("Slice:10", "axes", "input/1")),
        (
            ("slice", [[2], longs(0), longs(1), longs(0), FED]),
            {},
            needs("Slice:10", "steps", "input/1"),
        ),
        (("tile", [[2], FED]), {}, "The 'Repeats' Tensor `input/1' must be of type Constant"),
        (("tile", [[2], longs([1, 1])]), {}, f"{REPEATS} should be rank 1 in TileOp constructor"),
        (
            ("tile", [[2], longs(1, 1)]),
            {},
            f"{REPEATS} should have one element for each dimension of the data tensor",
        ),
        (("tile", [[2, 0], longs(1, -4)]), {}, f"{REPEATS} has invalid value `-4' at index 1"),
        *(
            (
                (name.lower(), [[2], [1]]),
                {"opset": 6},
                f"Inputs to ai.onnx.{name}:6 do not all the same type & shape, with "
                "opid.version = 6",
            )
            for name in ("Sum", "Mean", "Max", "Min")
        ),
        (
            ("resize", [[2], floats(), floats(2), longs(4)]),
            NEW,
            "Resize op has inputs for `sizes` and `scales`. Only one of these tensors should be "
            "present. If `sizes` is needed, please pass an empty string as the name of `scales` in "
            "the input list ( resize([X, roi, '', sizes]) ). If the proto is not generated from "
            "the PopART Builder, please confirm that only one of the two tensors shall have data.",
        ),
        (
            ("resize", [[2], floats(), floats()]),
            NEW,
            "Resize op has no input for `size` or `scales`. ...",
        ),
        (
            ("resize", [[2], floats(2, 2)]),
            {},
            "The number of dimensions of the resize op scales (2) must match the number of "
            "dimensions of the input (1)",
        ),
        *(
            (
                ("resize", [[2], floats(), floats(2)]),
                NEW | {name: "odd"},
                f"Unrecognised resize {name.replace('_', ' ')} odd",
            )
            for name in ("mode", "nearest_mode", "coordinate_transformation_mode")
        ),
        (
            ("reverse", [[2]], [-1]),
            {},
            f"{REVERSE} invalid dimension '-1'. Only positive dimensions are supported",
        ),
        (
            ("reverse", [[2]], [1, -1]),
            {},
            f"{REVERSE} invalid dimension '1' for input tensor of rank 1",
        ),
        (
            ("reverse", [[2]], [0, 0]),
            {},
            f"Dimension 0 appears multiple times in the list of dimensions of {REVERSE}",
        ),
        (
            ("scatterreduce", [[2], ("INT32", [2, 1])], 3),
            {},
            "Invalid rank for indices input. Indices rank 2 must be <= data input rank 1.",
        ),
        (
            ("scatterreduce", [[2, 3], ("INT32", [2, 4])], 3),
            {},
            "Failed to expand 'indices' shape [2 4] to match 'src' shape [2 3] using reduction "
            "axis = 1.",
        ),
        (
            ("scatter", [[5], ("INT32", [3]), [2]]),
            {},
            "Failed to expand 'indices' shape [3] to match 'src' shape [2] using reduction "
            "axis = 0.",
        ),
        (
            ("rnn", RNN, 1),
            {"hidden_size": 6},
            "hidden_size attribute passed to Op(ai.onnx.RNN:7, ...) (6) does not match hidden size "
            "calculated from recurrenceWeights tensor (5).",
        ),
        (
            ("rnn", RNN, 1),
            {"activations": ["Relu", "Relu"]},
            "Op(ai.onnx.RNN:7, ...) only supports 1 activation, 2 were specified",
        ),
        (
            ("lstm", [*LSTM, ("INT32", [2, 1])], 1),
            {},
            "Invalid rank for sequence length tensor : 2 != 1",
        ),
        (("lstm", [*LSTM, ("INT32", [3])], 1), {}, "Incorrect sequence len shape : [3] != [2]"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_faults_in_ops(op, attributes, message):
    model = one_op(*op, **attributes)
    with says(message):
        construct(*model)


def test_an_empty_list_of_activations_is_not_the_default():
    builder, (y,) = one_op("rnn", RNN, 1)
    model = onnx.load_from_string(builder.getModelProto())
    model.graph.node[0].attribute.add(name="activations", type=onnx.AttributeProto.STRINGS)
    with says("Op(ai.onnx.RNN:7, ...) only supports 1 activation, 0 were specified"):
        construct(model.SerializeToString(), [y])


def test_scan_inputs_of_different_lengths():
    builder = popart.Builder()
    body = builder.createSubgraphBuilder()
    body.addOutputTensor(body.aiOnnx.add([body.addInputTensor("FLOAT", [2]) for _ in range(2)]))
    inputs = [builder.addInputTensor("FLOAT", [n, 2]) for n in (3, 4)]
    outputs = builder.aiOnnx.scan(inputs, 1, body, 2)
    with says("[ScanOp] Number of iterations required by the inputs do not match: 3 4"):
        construct(builder, outputs)


def test_a_gradient_of_inference_mode_batch_normalization():
    builder, (y,) = one_op("batchnormalization", [[2, 3, 4], *[[3]] * 4], 1)
    loss = builder.aiGraphcore.identityloss([y])
    with says(
        'BatchNorm Op "Op(ai.onnx.BatchNormalization:9, ...)" has 1 output(s) which means it is in '
        "inference mode, but its gradient Op is being created. To use the BatchNorm Op in "
        "inference mode during training, it has to be detached first."
    ):
        construct(builder, ["Gradient___input"], loss)


@pytest.mark.parametrize(
    "mode, factor, message",
    [
        ("reducing_dim", 0, ". Serialisation factor must be a non-zero positive integer."),
        ("input_channels", 4, " for input channels dim 2. input_channels dim should..."),
        ("reducing_dim", 4, " for reducing dimension 3. reducing_dim dim should..."),
        (
            "output_channels",
            4,
            " for output channels dim 5. output_channels dim should be a multiple of the "
            "serialisation factor ",
        ),
    ],
)
def test_faults_in_serialising(mode, factor, message):
    builder, (y,) = one_op("matmul", [[2, 3], [3, 5]])
    builder.setSerializeMatMul({y}, mode, factor)
    with says(f"Invalid serialisation factor {factor}{message}"):
        construct(builder, [y])


MANUAL = {"virtualGraphMode": popart.VirtualGraphMode.Manual}
PIPELINED = MANUAL | {"enablePipelining": True}
EXPLICIT = dict.fromkeys(
    ("useHostCopyOps", "enableExplicitMainLoops", "explicitRecomputation"), True
)


@pytest.mark.parametrize(
    "fields, words",
    [
        (PIPELINED | EXPLICIT, "with explicit pipelining."),
        (MANUAL, "without implicit pipelining."),
        (PIPELINED, "without gradient accumulation."),
    ],
)
def test_faults_in_the_forward_only_program(fields, words):
    builder, _ = chain([normal(3, 3)] * 2, [0, 1])
    fields = fields | {"createImplicitPipeliningFwdOnlyProgram": True, "device": modelled(2)}
    with says(f"Implicit pipelining forward-only program is not supported {words}"):
        construct(builder, [], "no loss", batches=5, **fields)


def test_an_input_from_another_virtual_graph_prints_as_its_copy():
    builder, (y,) = one_op("relu", [[2]])
    z = builder.aiOnnx.add([y, builder.addInputTensor("FLOAT", [2], "own")])
    builder.virtualGraph(y, 0), builder.virtualGraph(z, 2)
    session = construct(builder, [z], device=modelled(2), **MANUAL)
    with says(
        "Op(ai.onnx.Add:7, inputs=[Relu:0_c2, own], outputs=[Add:0]) has been assigned to an "
        "invalid virtual graph 2. numIPUs = 2."
    ):
        session.prepareDevice()


@pytest.mark.parametrize(
    "first, message",
    list(
        enumerate(
            [
                "Failed to load a ModelProto...",
                "Input tensor 'input' must be specified...",
                "ReverseOp...",
                "Either all Ops...",
                "Could not find loss tensor...",
                "Anchor tensor `none'...",
            ]
        )
    ),
)
def test_the_earliest_fault_is_the_one_reported(first, message):
    builder, (y,) = one_op("reverse", [[-1 if first <= 1 else 2]], [1 if first <= 2 else 0])
    loss = builder.aiGraphcore.identityloss([y], SUM)
    for output in [y] if first <= 3 else [y, loss]:
        builder.virtualGraph(output, 0)
    with says(message):
        construct(
            builder if first else "none", [loss, "none"], loss if first > 4 else "none", **MANUAL
        )


def test_a_mistyped_name_neither_hides_a_fault_of_placement_nor_makes_one():
    builder, _ = chain([normal(3, 3)] * 2, [0, 1])
    fields = PIPELINED | {"device": modelled(2), "batches": 4}
    with says("Could not find loss tensor 'none'..."):
        construct(builder, ["x"], "none", **fields)
    with says("Anchor tensor `none'..."):
        construct(builder, ["none"], **fields)
    with says("Either all Ops..."):
        construct(chain([normal(3, 3)] * 2, [0, None])[0], ["none"], **MANUAL)


def test_a_later_opset_may_give_an_rnn_the_schemas_two_activations():
    builder, (y,) = one_op("rnn", RNN, 1, activations=["Tanh", "Tanh"])
    model = onnx.load_from_string(builder.getModelProto())
    next(x for x in model.opset_import if not x.domain).version = 14
    assert construct(model.SerializeToString(), [y]).getInfo(y).shape() == [4, 1, 2, 5]
