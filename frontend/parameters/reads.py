"""Where a model reads its float weights, and what a weight is to the node that reads it."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import numpy as np
import onnx

from ...support.dtypes import FLOATS
from ..files import protos
from ..loading import Contents
from ..notes import ADDED_WEIGHT


class Read(NamedTuple):
    """One input of one node."""

    node: onnx.NodeProto
    position: int

    @property
    def tensor(self) -> str:
        return self.node.input[self.position]


class Kind(Enum):
    """What a file says that a weight is."""

    PARAMETER = auto()
    CONSTANT = auto()
    PARAMETER_OR_BUFFER = auto()
    UNKNOWN = auto()


class Origin(NamedTuple):
    """The tensor of the author's program that a read stands for."""

    name: str
    kind: Kind


class Role(IntEnum):
    """A tensor that reaches several nodes through a view has the highest of its roles."""

    QUANTISATION = auto()
    """A scale or a zero point."""
    STATISTIC = auto()
    SETTING = auto()
    """A ratio, an exponent or a bound."""
    FIRST_STATE = auto()
    OPERAND = auto()
    LAYER = auto()
    """The weight or the bias of a product, a normalisation or a recurrent layer."""


RECURRENT = ("LSTM", "GRU", "RNN")
_PRODUCTS = (
    *("MatMul", "Gemm", "Conv", "ConvTranspose", "DeformConv", "Einsum"),
    *("FusedMatMul", "FusedGemm", "FusedConv"),
)
_QUANTISED_PRODUCTS = (
    *("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"),
    *("MatMulIntegerToFloat", "DynamicQuantizeMatMul"),
)
_ON_CODES = (
    "QGemm",
    *(f"QLinear{op}" for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Where")),
    *(f"QLinear{op}" for op in ("AveragePool", "GlobalAveragePool", "Concat")),
)
_NORMS = ("Layer", "SimplifiedLayer", "RMS", "Group", "Instance", "Batch")
_VIEWS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")
_ROLES = {
    (op_type, position): role
    for role, op_types, positions in [
        (Role.LAYER, (*_PRODUCTS, "PRelu"), (0, 1, 2)),
        (Role.LAYER, [f"{kind}Normalization" for kind in _NORMS], (1, 2)),
        (Role.LAYER, ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (2, 3, 4)),
        (Role.LAYER, ("Attention", "BiasGelu", "FastGelu"), (1, 2)),
        (Role.LAYER, ["EmbedLayerNormalization"], (5, 6)),
        (Role.LAYER, RECURRENT, (1, 2, 3, 7)),
        (Role.FIRST_STATE, RECURRENT, (5, 6)),
        (Role.STATISTIC, ["BatchNormalization"], (3, 4)),
        (Role.SETTING, ("Pow", "Clip", "Pad", "Dropout", "Resize", "Upsample"), (1, 2)),
        (Role.SETTING, ["RotaryEmbedding"], (1, 2, 3)),
        (Role.SETTING, ["GroupQueryAttention"], (7, 8)),
        (Role.SETTING, ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"), (2,)),
        (Role.QUANTISATION, ("QuantizeLinear", "DequantizeLinear"), (1,)),
        (Role.QUANTISATION, ("QLinearMatMul", "QLinearConv"), (1, 4, 6)),
        (Role.QUANTISATION, _ON_CODES, range(64)),
        (Role.QUANTISATION, _QUANTISED_PRODUCTS, (2, 3)),
        (Role.QUANTISATION, ["QAttention"], (3, 4)),
        (Role.QUANTISATION, ["DynamicQuantizeLSTM"], (8, 10)),
    ]
    for op_type in op_types
    for position in positions
}


class Graph:
    """A model's nodes, those of subgraphs included, by the tensors that they read and make."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.reads: defaultdict[str, list[Read]] = defaultdict(list)
        for read in _reads(contents.proto.graph, frozenset()):
            self.reads[read.tensor].append(read)
        self.nodes = [node for body in protos.bodies(contents.proto.graph) for node in body.node]
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.inputs = {value.name for value in contents.proto.graph.input}
        arrays = contents.initializers.items()
        self.weights = [
            name for name, x in arrays if x.dtype in FLOATS and name not in contents.constants
        ]
        declared = contents.proto.graph.value_info
        self.added = {x.name for x in declared if ADDED_WEIGHT in protos.metadata(x)}
        """The weights of `Model.weight`."""
        self._uniform: dict[str, bool] = {}

    def values(self, weight: str) -> np.ndarray:
        return self.contents.read(weight)

    def is_uniform(self, weight: str) -> bool:
        """Tensors that start as all ones or all zeros are equal by chance. Others hardly are."""
        if weight not in self._uniform:
            x = self.values(weight)
            self._uniform[weight] = bool((x == x.flat[:1]).all())
        return self._uniform[weight]

    def is_plain(self, weight: str) -> bool:
        """Whether it is uniform or an identity matrix, as several new parameters may be."""
        x = self.values(weight)
        is_identity = (
            x.ndim == 2 and np.count_nonzero(x) == min(x.shape) == (x.diagonal() == 1).sum()
        )
        return bool(is_identity) or self.is_uniform(weight)

    def made_by(self, tensor: str) -> str:
        """The op that makes a tensor, if one does."""
        return self.producers[tensor].op_type if tensor in self.producers else ""

    def role(self, read: Read) -> Role:
        roles, pending, stored = list[Role](), [read], self.contents.initializers
        while pending:
            node, position = use = pending.pop()
            is_view = node.op_type in _VIEWS and position == 0
            is_sum = node.op_type in ("Add", "Concat") and stored.keys() >= set(node.input)
            if (is_view or is_sum) and node.output:
                pending += self.reads[node.output[0]]
            else:
                roles.append(self._direct_role(use))
        return max(roles, default=Role.OPERAND)

    def _direct_role(self, read: Read) -> Role:
        node, position = read
        if node.op_type == "Mul" and any(map(self._is_quantised, node.input)):
            return Role.QUANTISATION
        return _ROLES.get((node.op_type, position), Role.OPERAND)

    def _is_quantised(self, tensor: str) -> bool:
        """Whether it is integer codes as floats, or the scale of some."""
        if self.made_by(tensor) != "Cast":
            return self.made_by(tensor) == "DynamicQuantizeLinear"
        codes = next(iter(self.producers[tensor].input), "")
        stored = self.contents.initializers.get(codes)
        is_narrow = stored is not None and stored.dtype in (np.int8, np.uint8)
        return is_narrow or self.made_by(codes) in ("MatMulInteger", "ConvInteger")


def _reads(graph: onnx.GraphProto, shadowed: frozenset[str]) -> Iterator[Read]:
    for node in graph.node:
        yield from (Read(node, i) for i, x in enumerate(node.input) if x and x not in shadowed)
        for inner in protos.subgraphs(node):
            yield from _reads(inner, shadowed | protos.given_names(inner))
