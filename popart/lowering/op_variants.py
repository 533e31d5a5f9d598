"""Import rules for the ops that PopART treats differently from ONNX."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import onnx

from benday import BendayError
from benday.api.extend import tensors as f
from benday.api.extend.models import Network
from benday.api.extend.rules import (
    MALFORMED,
    Call,
    Node,
    Rule,
    Rules,
    changed,
    counted_labels,
    drop,
    find_rule,
)
from benday.api.extend.tensors import (
    FLOAT64,
    FLOATS,
    INT32,
    DType,
    Tensor,
)

from ..config.configuration import Configuration
from ..enums import SyntheticDataMode
from . import control_flow
from .float_rules import cast_at_random, check_results, with_rounding
from .geometry import GEOMETRY, resize
from .nodes import VIEWS, all_nodes, attribute_names
from .operand_types import with_any_types

NEWEST_OPSET = 11
"""The newest that PopART has. In later ones, a node itself says whether it is training."""

_UNARY = {
    *("Abs", "Ceil", "Floor", "NearbyInt", "Neg", "Reciprocal", "Round", "Scale", "Sign", "Sqrt"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan"),
    *("Erf", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh"),
    *("Elu", "Gelu", "GeluErf", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Shrink"),
    "ThresholdedRelu",
}
MissingKernels = list[tuple[onnx.NodeProto, DType]]


def _narrow_indices(call: Call) -> list[Tensor]:
    *values, indices = call()
    return [*values, indices.cast(INT32)]


def _zero_gradient(call: Call) -> list[Tensor]:
    return [f.custom_gradient(call()[0], call.inputs, lambda dy: [f.zeros_like(dy)])]


def _dropout(call: Call, *, training: bool) -> Sequence[Tensor]:
    ratio = call.attributes.get("ratio", 0.5)
    return drop(call.inputs[0], ratio, node=call.node, training=training)


def _instance_norm(call: Call) -> list[Tensor]:
    """In float32, the rounding of the statistics shows in results that the bias brings near 0."""
    (y,) = call(*(x.cast(FLOAT64) for x in call.inputs))
    return [y.cast(call.inputs[0].dtype)]


class _WithoutState(Node):
    def assign(self, position: int, value: Tensor) -> None:
        """An inference session leaves the running statistics alone."""


def _batch_norm(call: Call, *, training: bool) -> list[Tensor]:
    node = call.node if training else _WithoutState(**vars(call.node))
    if node.proto.domain or node.opset > NEWEST_OPSET:
        return call(node=node)
    known = {
        key: x for key, x in call.attributes.items() if key in ("epsilon", "momentum", "spatial")
    }
    return call.instead("BatchNormalization", NEWEST_OPSET, *call.inputs, node=node, **known)


def _unstable_softmax(call: Call) -> list[Tensor]:
    (x,) = call.inputs
    (rows,) = call.instead("Flatten", NEWEST_OPSET, x, axis=call.attributes.get("axis", 1))
    weights = f.exp(rows)
    return [(weights / weights.sum(1, keepdims=True)).reshape(x.shape)]


def _reduce(call: Call) -> list[Tensor]:
    """An empty list of axes names none. Only leaving the attribute out names all."""
    return call(noop_with_empty_axes=call.attributes.get("axes") == [])


def _squeeze(call: Call) -> list[Tensor]:
    """As for a reduction, an empty list of axes names none."""
    return [call.inputs[0]] if call.attributes.get("axes") == [] else call()


def _nll(call: Call, *, fused: Collection[str], checks: bool) -> list[Tensor]:
    p, labels = call.inputs
    labels = labels.cast(INT32) if labels.dtype == f.UINT32 else labels  # -1 may be ignored
    results = call(p, labels, fuse=call.node.proto.input[0] in fused)
    if checks:
        counted_labels(p, labels, -1, call.attributes.get("ignoreIndex"))
    return results


def _of_any_type(call: Call, *, missing: MissingKernels) -> list[Tensor]:
    """PopART learns that it has no kernel for a type only when it prepares the device."""
    x = call.inputs[0]
    try:
        return call()
    except (BendayError, *MALFORMED):
        if x.dtype in FLOATS:
            raise
        missing.append((call.node.proto, x.dtype))
        return [x]


def _stash_result(call: Call) -> list[Tensor]:
    return [f.barrier(y) if y.constant is None else y for y in call()]


def _stash_operands(call: Call) -> list[Tensor]:
    """PopART reshapes matrices to rank 3, and a pipeline stashes a reshaped weight."""
    a, b, *rest = call.inputs
    return call(f.barrier(a), f.barrier(b), *rest) if min(a.rank, b.rank) < 3 else call()


def fused_softmaxes(network: Network, config: Configuration) -> set[str]:
    """The outputs of Softmax that a following Nll's gradient goes past."""
    if not config.patterns.SoftMaxGradDirect:
        return set()
    found = {node.output[0] for node in all_nodes(network.nodes) if node.op_type == "Softmax"}
    return found - set(config.anchored_gradients)


def _variant(op_type: str, rule: Rule, network: Network, config: Configuration) -> Rule:
    options, is_old = config.options, network.opsets.get("", 1) <= NEWEST_OPSET
    if op_type == "Squeeze":  # It may be changed again below.
        rule = changed(rule, _squeeze)
    match op_type:
        case "ArgMax" | "ArgMin" | "TopK":
            return changed(rule, _narrow_indices)
        case "Cast" if config.rounds_stochastically:
            return changed(rule, cast_at_random)
        case "Sign":
            return changed(rule, _zero_gradient)
        case "Dropout" if is_old:
            return changed(rule, partial(_dropout, training=config.trains))
        case "ShapedDropout":
            return changed(rule, lambda call: call(training=config.trains))
        case "BatchNormalization":
            return changed(rule, partial(_batch_norm, training=config.trains))
        case "InstanceNormalization":
            return changed(rule, _instance_norm)
        case "GroupNormalization" if options.groupNormStridedChannelGrouping:
            return changed(rule, lambda call: call(strided=True))
        case "Softmax" if options.enableNonStableSoftmax and is_old:
            return changed(rule, _unstable_softmax)
        case "Upsample":
            return changed(rule, lambda call: call(literal=True))
        case _ if is_old and op_type.startswith("Reduce") and op_type != "ReduceMedian":
            return changed(rule, _reduce)
        case "Nll":
            fused = fused_softmaxes(network, config)
            is_real = options.syntheticDataMode is SyntheticDataMode.Off
            return changed(rule, partial(_nll, fused=fused, checks=is_real))
        case "MatMul" | "Gemm" if config.has_stale_weights:
            return changed(rule, _stash_operands)
        case _ if config.has_stale_weights and op_type in {*VIEWS, "Slice"} - {"Identity"}:
            return changed(rule, _stash_result)
    return rule


def _lenient(op_type: str, rule: Rule, network: Network) -> Rule:
    if op_type in GEOMETRY and network.opsets.get("", 1) <= NEWEST_OPSET:
        rule = changed(rule, GEOMETRY[op_type])
    elif op_type == "Resize":
        rule = changed(rule, partial(resize, literal=False))
    if op_type in ("If", "Loop"):
        return changed(rule, control_flow.loop if op_type == "Loop" else control_flow.branches)
    return changed(rule, with_any_types)


def _without_unknown_attributes(call: Call, *, standard: Rule) -> list[Tensor]:
    """A program may give any node attributes of its own, which mean nothing to the op."""
    node, parameters = call.node.proto, standard.signature.parameters
    if node.domain and any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
        return call()
    known = parameters.keys() | attribute_names(node.op_type)
    return replace(call, attributes={k: x for k, x in call.attributes.items() if k in known})()


def _standard_rules(network: Network) -> Iterator[tuple[str, str, Rule]]:
    for domain, op_type in {(node.domain, node.op_type) for node in all_nodes(network.nodes)}:
        if rule := find_rule(domain, op_type, network.opsets.get(domain, 1)):
            yield domain, op_type, rule


def builder_rules(network: Network) -> Rules:
    """The changes that no option affects. A builder infers shapes with these."""
    standard = _standard_rules(network)
    return {
        (domain, op_type): [_lenient(op_type, rule, network)] for domain, op_type, rule in standard
    }


def rules_for(network: Network, config: Configuration, missing: MissingKernels) -> Rules:
    rules: Rules = {}
    for domain, op_type, standard in _standard_rules(network):
        rule = _lenient(op_type, _variant(op_type, standard, network, config), network)
        rule = with_rounding(op_type, rule, config)
        if op_type in _UNARY:
            rule = changed(rule, partial(_of_any_type, missing=missing))
        if config.checks_floats:
            rule = changed(rule, check_results)
        rules[domain, op_type] = [
            changed(rule, partial(_without_unknown_attributes, standard=standard))
        ]
    return rules
