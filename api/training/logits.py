"""The logits behind a prediction, for models that end in a Softmax or a Sigmoid."""

import math
from collections.abc import Callable

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, where
from ...frontend.network import Network
from ...passes.views import rebuilt
from ...support.dtypes import FLOATS

Activation = graph.SoftmaxOp | graph.Arithmetic
_KEEPS_PROBABILITIES = (
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice"),
    *("Gather", "Clip", "QuantizeLinear", "DequantizeLinear", "ReduceMean", "ReduceMax"),
    *("GlobalAveragePool", "Resize"),
)
_TINY = 1e-7
"""Added before a logarithm, so that a probability rounded to 0 has a gradient of bounded size."""


def holds_probabilities(network: Network, name: str) -> bool:
    """Whether a tensor is selected, rounded or averaged from the result of a softmax or sigmoid."""
    while name in network.producers:
        node = network.nodes[network.producers[name]]
        if node.op_type == "Mean":
            return all(holds_probabilities(network, x) for x in node.input)
        if node.op_type not in _KEEPS_PROBABILITIES:
            return node.op_type in ("Softmax", "Sigmoid")
        name = node.input[0]
    return False


def class_logits(prediction: Tensor, are_probabilities: bool) -> Tensor:
    """The logarithms of probabilities are logits, and stay finite where probabilities underflow."""
    op, arranged = _activation(p := prediction.widened())
    if op is None:
        return f.log(p + _TINY) if are_probabilities else p
    return arranged(_log_probabilities(op))


def binary_logits(prediction: Tensor, are_probabilities: bool) -> Tensor:
    op, arranged = _activation(p := prediction.widened())
    if op is None:
        return f.log(p + _TINY) - f.log(f.relu(1 - p) + _TINY) if are_probabilities else p
    x = Tensor(op.operands[0]).widened()
    return arranged(_log_odds(x, op.axis.data) if isinstance(op, graph.SoftmaxOp) else x)


def _log_odds(x: Tensor, axis: int) -> Tensor:
    """log(p / (1 - p)) of a softmax. For the likeliest class, 1 - p would lose its digits."""
    log_p = f.log_softmax(x, axis)
    is_likely = log_p > math.log(0.6)
    others = where(is_likely, -math.inf, x)
    peak = f.stop_gradient(others.max(axis, keepdims=True))
    against_others = x - peak - f.log(f.exp(others - peak).sum(axis, keepdims=True))
    return where(is_likely, against_others, log_p - f.log1p(-f.exp(where(is_likely, -1, log_p))))


def _log_probabilities(op: Activation) -> Tensor:
    x = Tensor(op.operands[0]).widened()
    if isinstance(op, graph.SoftmaxOp):
        return f.log_softmax(x, op.axis.data)
    y = f.minimum(x, 0) - f.log1p(f.exp(-abs(x)))
    return f.custom_gradient(y, [x], lambda dy: [dy * f.sigmoid(-x)])


def _activation(x: Tensor) -> tuple[Activation | None, Callable[[Tensor], Tensor]]:
    """The softmax or sigmoid that a tensor is a view of, and how to take that view of another."""
    views: list[graph.View] = []
    op = None if x.constant is not None else x.value.owner
    while isinstance(op, graph.View | graph.CastOp) and Tensor(op.operands[0]).dtype in FLOATS:
        views += [op] if isinstance(op, graph.View) else []
        op = op.operands[0].owner
    arranged = lambda y: rebuilt(y.value, views[::-1])
    return op if isinstance(op, (graph.SoftmaxOp, graph.ARITHMETIC["sigmoid"])) else None, arranged


def likeliest(scores: Tensor, axis: int) -> Tensor:
    """The first class that has the highest score."""
    is_peak = scores.equals(scores.max(axis, keepdims=True))
    return where(is_peak, f.positions(scores.shape, axis), scores.shape[axis]).min(axis)
