"""Finds a model's linear layers, float or quantised, and the modules that they came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx

from ...support.dtypes import FLOAT32, FLOATS, DType
from ..files import protos
from .exporter import module_of
from .recovery import Parameters

_QUANTISERS_SUFFIX = re.compile(r"(_quantized|_Q\d|_DQ_Q\d)$")
_FINISHING = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast"}
_FINISHING |= {"Softmax", "LogSoftmax", "Sigmoid", "QuantizeLinear", "DequantizeLinear"}
"""Ops that may come between a head and the model's output."""
_POOLS = "GlobalAveragePool", "AveragePool"


class LinearLayer(NamedTuple):
    """`result = source @ matrix`, perhaps plus a bias."""

    module: str
    source: str
    result: str
    inputs: int
    outputs: int
    dtype: DType
    weight: str
    is_transposed: bool
    """Whether the weight is stored as [outputs, inputs]."""
    is_plain: bool
    """Whether the weight is floats that nothing else reads, so that it can take in an adapter."""
    is_head: bool


class _Finder:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.network = parameters, parameters.network
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.network.nodes:
            for name in protos.node_reads(node):
                self.readers[name].append(node)

    def producer(self, name: str, *op_types: str) -> onnx.NodeProto | None:
        index = self.network.producers.get(name)
        node = None if index is None else self.network.nodes[index]
        return node if node and node.op_type in op_types else None

    def next_result(self, name: str, op_type: str) -> str:
        """That of a tensor's only reader, if it is of this type."""
        readers = self.readers[name]
        return readers[0].output[0] if [x.op_type for x in readers] == [op_type] else ""

    def layer(self, node: onnx.NodeProto) -> LinearLayer | None:
        if len(node.input) < 2 or not (ends := self.ends(node)):
            return None
        weight, is_transposed = node.input[1], bool(protos.attribute(node, "transB"))
        is_plain = len(self.readers[weight]) == 1 and protos.attribute(node, "alpha", 1) == 1
        while step := self.producer(weight, "Transpose", "Identity", "DequantizeLinear"):
            if step.op_type == "Transpose":
                is_transposed ^= protos.attribute(step, "perm") != [0, 1]
            weight = step.input[0]
            is_plain &= len(self.readers[weight]) == 1 and step.op_type != "DequantizeLinear"
        if (stored := self.network.initializers.get(weight)) is None:
            return None
        if node.op_type == "MatMulNBits":
            sizes = protos.attribute(node, "K"), protos.attribute(node, "N")
            floats = self.network.initializers.get(node.input[2], stored).dtype
        elif stored.ndim == 2:
            sizes, floats = stored.shape[:: -1 if is_transposed else 1], stored.dtype
        else:
            return None
        ties = self.parameters.ties
        is_tied = weight in ties or any(tie.source == weight for tie in ties.values())
        return LinearLayer(
            *(self.module(node, weight), *ends, *sizes),
            dtype=floats if floats in FLOATS else FLOAT32,
            weight=weight,
            is_transposed=is_transposed,
            is_plain=is_plain and stored.dtype in FLOATS and not is_tied,
            is_head=self.reaches_output(ends[1]),
        )

    def ends(self, node: onnx.NodeProto) -> tuple[str, str] | None:
        """The float tensors that go into a product and come out of it."""
        if node.op_type in ("MatMul", "Gemm", "MatMulNBits", "DynamicQuantizeMatMul"):
            return None if protos.attribute(node, "transA") else (node.input[0], node.output[0])
        result = node.output[0] if node.op_type == "MatMulIntegerToFloat" else ""
        if node.op_type == "MatMulInteger":
            result = self.next_result(self.next_result(node.output[0], "Cast"), "Mul")
        quantiser = self.producer(node.input[0], "DynamicQuantizeLinear")
        return (quantiser.input[0], result) if quantiser and result else None

    def reaches_output(self, name: str) -> bool:
        """With no more than a bias and a change of shape on the way."""
        is_weight = self.network.initializers.__contains__
        return name in self.network.outputs or any(
            self.reaches_output(node.output[0])
            for node in self.readers[name]
            if node.op_type in _FINISHING
            or (node.op_type == "Add" and any(map(is_weight, node.input)))
        )

    def module(self, node: onnx.NodeProto, weight: str) -> str:
        matrices = (name for name, tie in self.parameters.matrices.items() if tie.source == weight)
        own = _QUANTISERS_SUFFIX.sub("", weight)
        scope = module_of(node)
        names = [x for x in (own, *matrices) if x.endswith(".weight")]
        # A tied head has the weight of the embedding, but is a module of its own.
        is_shared = any(x.op_type == "Gather" for x in self.readers[weight])
        if scope and (is_shared or not names):
            return scope
        return names[0].removesuffix(".weight") if names else own


def linear_layers(parameters: Parameters) -> Iterator[LinearLayer]:
    finder = _Finder(parameters)
    return filter(None, map(finder.layer, parameters.network.nodes))


class Head(NamedTuple):
    """What a model's last layer reads."""

    source: str
    inputs: int
    image_axes: int = 0
    """How many axes follow the features, if the layer is a convolution."""


def find_head(parameters: Parameters, output: str) -> Head | None:
    finder, network = _Finder(parameters), parameters.network
    layers = filter(None, map(finder.layer, network.nodes))
    sources = {x.result: Head(x.source, x.inputs) for x in layers}
    is_fed = lambda x: bool(
        network.needed([x])[1] & network.inputs.keys() - {*network.initializers}
    )
    is_pooled = False
    while output not in sources:
        if (node := finder.producer(output, "Conv")) is not None:
            # One with larger filters only makes features.
            filters = network.initializers.get(node.input[1])
            if filters is None or set(filters.shape[2:]) != {1}:
                return None
            return Head(node.input[0], filters.shape[1], filters.ndim - 2)
        passed = [*_FINISHING, *_POOLS, "Add", *["Relu"] * is_pooled]
        if (node := finder.producer(output, *passed)) is None:
            return None
        if len(operands := node.input[: 1 + (node.op_type == "Add")]) > 1:
            operands = list(filter(is_fed, operands))
        if len(operands) != 1:
            return None
        output, is_pooled = operands[0], is_pooled or node.op_type in _POOLS
    return sources[output]
