"""The gradient of every differentiable layer and control-flow op, against finite differences."""

import numpy as np
import oracle
import pytest
from layers import node, subgraph
from one_node import build
from test_tensor_gradients import case, real

LINE, IMAGE, CHANNELS = real(2, 4, 7), real(2, 4, 5, 6), [real(4, seed=i) for i in range(3)]
VARIANCE = real(4, low=0.5)
POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 0, 1], "ceil_mode": 1}
STRIDED = {"strides": [2, 3], "pads": [1, 0, 2, 1], "dilations": [2, 1]}
LABELS = np.array([[0, 3, 1, 2, 2, 1, 0], [1, 1, 3, 0, 2, 3, 3]])
BOXES = np.array([[0.3, 0.9, 4.1, 3.7], [2.2, 0.4, 5.3, 1.9]])
HEADS = real(2, 4, 3, 4), real(2, 2, 5, 4), real(2, 2, 5, 3)
VECTOR = ("float64", [3])


def recurrent(op_type, gates, *more, **settings):
    weights = real(2, 3 * gates, 2) / 2, real(2, 3 * gates, 3) / 2, real(2, 6 * gates)
    inputs = real(4, 3, 2), *weights, np.array([4, 1, 3], "int32"), real(2, 3, 3, seed=1), *more
    return case(op_type, *inputs, direction="bidirectional", hidden_size=3, **settings)


SCAN_BODY = subgraph(
    {"state": VECTOR, "row": VECTOR},
    "next out",
    node("Mul", "state row", "out"),
    node("Tanh", "out", "next"),
)
LOOP_BODY = subgraph(
    {"i": ("int64", []), "go": ("bool", []), "state": VECTOR},
    "go next out",
    node("Mul", "state x2", "out"),
    node("Tanh", "out", "next"),
)
BRANCHES = {
    "then_branch": subgraph({}, "z", node("Mul", "a b", "z")),
    "else_branch": subgraph({}, "z", node("Sin", "a", "z")),
}

CASES = [
    case("Conv", IMAGE, real(6, 2, 2, 3), real(6), group=2, **STRIDED),
    case("Conv", LINE, real(4, 1, 3), group=4, auto_pad="SAME_LOWER", strides=[2]),
    case("Conv", real(1, 2, 3, 4, 5), real(3, 2, 2, 1, 3)),
    case("ConvTranspose", IMAGE, real(4, 3, 2, 3), real(6), group=2, **STRIDED),
    case("ConvTranspose", LINE, real(4, 2, 2), strides=[3], pads=[3, 0], output_padding=[2]),
    case("CausalConvWithState", LINE, real(4, 1, 3), real(4), real(2, 4, 2), outputs=2),
    case("DeformConv", IMAGE, real(2, 4, 2, 2), real(2, 8, 4, 5), real(2), real(2, 4, 4, 5)),
    case("Col2Im", real(2, 8, 9), [4, 4], [2, 2]),
    *(case(op, IMAGE, **POOL) for op in ["MaxPool", "AveragePool", "LpPool"]),
    case("MaxPool", LINE, kernel_shape=[3], dilations=[2], outputs=2),
    *(case(f"Global{kind}Pool", IMAGE) for kind in ["Max", "Average", "Lp"]),
    case("MaxUnpool", real(1, 1, 3), np.array([[[1, 2, 5]]]), kernel_shape=[2], strides=[2]),
    case("BatchNormalization", IMAGE, *CHANNELS, VARIANCE),
    case("BatchNormalization", IMAGE, *CHANNELS, VARIANCE, training_mode=1, outputs=3),
    case("LayerNormalization", IMAGE, real(5, 6), real(6), axis=2, stash_type=11, outputs=3),
    case("RMSNormalization", LINE, real(7)),
    case("GroupNormalization", IMAGE, *CHANNELS[:2], num_groups=2),
    case("InstanceNormalization", LINE, *CHANNELS[:2]),
    case("LRN", IMAGE, size=3, alpha=0.5),
    *(case("LpNormalization", LINE, p=p) for p in [1, 2]),
    case("MeanVarianceNormalization", IMAGE),
    case("Dropout", LINE, np.float32(0.3), np.bool_(True)),
    *(case("Resize", LINE, None, None, [2, 8, 5], mode=m) for m in ["nearest", "linear", "cubic"]),
    case("Upsample", LINE, scales=[1.0, 1.0, 1.5], mode="linear", opset=7),
    case("GridSample", IMAGE, real(2, 3, 2, 2), mode="nearest"),
    case("GridSample", IMAGE, real(2, 3, 2, 2) * 0.6),
    case("GridSample", IMAGE, real(2, 3, 2, 2), mode="cubic", padding_mode="reflection"),
    case("AffineGrid", real(2, 2, 3), [2, 1, 3, 5]),
    case("RoiAlign", IMAGE, BOXES, np.array([1, 0]), output_height=2),
    case("RoiAlign", IMAGE, BOXES, np.array([1, 0]), sampling_ratio=2, mode="max"),
    case("MaxRoiPool", IMAGE, np.column_stack([[1, 0], BOXES]).tolist(), pooled_shape=[2, 2]),
    case("Attention", *HEADS, real(3, 5), is_causal=1, softcap=2.0, outputs=4),
    case("FlexAttention", *HEADS, domain="ai.onnx.preview"),
    case(
        "LinearAttention",
        *(real(2, 3, 4, seed=i) / 2 for i in range(3)),
        *(real(2, 2, 2, 2), real(2, 3, 2, high=0), real(2, 3, 1)),
        q_num_heads=2,
        kv_num_heads=2,
        outputs=2,
    ),
    case("RotaryEmbedding", HEADS[0], real(5, 2), real(5, 2, seed=1), LABELS[:, :3]),
    recurrent("RNN", 1, outputs=2),
    *(recurrent("GRU", 3, outputs=2, linear_before_reset=order) for order in [0, 1]),
    recurrent("LSTM", 4, real(2, 3, 3, seed=2), real(2, 9), outputs=3),
    case("NegativeLogLikelihoodLoss", LINE, LABELS, VARIANCE, ignore_index=1),
    case("SoftmaxCrossEntropyLoss", LINE, LABELS, VARIANCE, ignore_index=1, outputs=2),
    *(case("DFT", real(2, length, 2)) for length in [5, 67]),
    case("DFT", real(2, 5, 2), inverse=1, onesided=1),
    case("STFT", real(2, 13, 1), np.int64(3), real(6)),
    case("Scan", real(3), real(4, 3), body=SCAN_BODY, num_scan_inputs=1, outputs=2),
    case(
        "Scan",
        np.array([3, 1]),
        real(2, 3),
        real(2, 4, 3),
        body=SCAN_BODY,
        num_scan_inputs=1,
        opset=8,
        outputs=2,
    ),
    case("Loop", np.int64(4), None, real(3), body=LOOP_BODY, outputs=2),
    *(case("If", np.array(taken), **BRANCHES) for taken in [False, True]),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op_type)
def test_gradient(case):
    model, feed = build(case.op_type, *case.inputs, **case.settings)
    if case.op_type == "If":  # Its branches read these from the enclosing graph.
        feed |= {"a": real(3), "b": real(3, seed=1)}
        model = oracle.make_model(model.graph.node, feed, ["y0"])
    oracle.check_gradients(model, feed)
