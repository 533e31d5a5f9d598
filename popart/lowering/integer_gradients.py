"""Gradients of integer tensors. Benday has none, so each node is differentiated as if on floats."""

from collections.abc import Iterable, Mapping

import onnx

from benday.api.extend import steps
from benday.api.extend.rules import Importer
from benday.api.extend.tensors import FLOAT64, FLOATS, INTEGERS, Tensor, TensorInfo, zeros_like

from .nodes import VIEWS, type_variables

_DIFFERENTIABLE = VIEWS - {"Detach", "Nop"} | {
    *("Concat", "Split", "Slice", "Pad", "Expand", "Tile", "Reverse", "Subsample"),
    *("Gather", "GatherElements", "GroupedGather", "Scatter", "ScatterElements", "ScatterReduce"),
    *("DepthToSpace", "SpaceToDepth", "TopK", "Sort", "ReduceMedian", "Where", "Max", "Min"),
    *("DynamicSlice", "DynamicUpdate", "DynamicAdd", "DynamicZero"),
    *("Add", "Sub", "Mul", "Neg", "Abs", "Sum", "Scale", "Clip", "Relu", "MatMul", "CumSum"),
    *("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "IdentityLoss", "L1"),
}


class IntegerPaths:
    """The nodes that lead to an integer loss. A cast from integers has no gradient."""

    def __init__(
        self,
        nodes: Iterable[onnx.NodeProto],
        opsets: Mapping[str, int],
        infos: Mapping[str, TensorInfo],
        loss: str | None,
    ) -> None:
        self._opsets = opsets
        integers = {name for name, info in infos.items() if info.dtype in INTEGERS}
        self.reached = integers & {loss}
        """The integer tensors that have a gradient."""
        self.casts: dict[str, str] = {}
        """For each of those that is cast from floats, those floats."""
        self._nodes: list[tuple[onnx.NodeProto, set[str]]] = []
        """Last first, each with the inputs that it passes a gradient to."""
        for node in (x for x in reversed(list(nodes)) if self.reached & {*x.output}):
            if node.op_type in _DIFFERENTIABLE:
                self._nodes.append((node, operands := integers & self._operands(node)))
                self.reached |= operands
            elif node.op_type == "Cast" and infos[node.input[0]].dtype in FLOATS:
                self.casts[node.output[0]] = node.input[0]

    def _operands(self, node: onnx.NodeProto) -> set[str]:
        """The inputs that hold data, as opposed to indices and sizes."""
        if node.domain:
            return set(node.input[::2])  # Graphcore's ops take their indices second
        inputs, result = type_variables(node, self._opsets)
        data = {name for name, type in zip(node.input, inputs, strict=True) if type == result}
        return data or {node.input[0]}

    def _after(self, names: Iterable[str]) -> list[tuple[onnx.NodeProto, set[str]]]:
        active, found = set(names), []
        for node, operands in reversed(self._nodes):
            if active & operands:
                active.update(node.output)
                found.append((node, operands))
        return found[::-1]

    def gradients(
        self, importer: Importer, names: Iterable[str], known: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """`known` holds the gradient of the loss. The results are float64."""
        found = {name: dy.cast(FLOAT64) for name, dy in known.items()}
        for node, operands in self._after(names):
            for name, dx in _through(importer, node, sorted(operands), found):
                found[name] = found[name] + dx if name in found else dx
        return found


def _through(
    importer: Importer, node: onnx.NodeProto, operands: list[str], found: Mapping[str, Tensor]
) -> list[tuple[str, Tensor]]:
    floats = {x: y.cast(FLOAT64) for x, y in zip(operands, importer.load(operands), strict=True)}
    inputs = {name: steps.watch(x) for name, x in floats.items() if x.size}
    names = importer.names.new_child(floats | inputs)
    importer.import_node(node, names)
    outputs = [x for x in node.output if x in found and names[x].dtype == FLOAT64 and names[x].size]
    parts = (steps.gradients(names[name], list(inputs.values()), found[name]) for name in outputs)
    zeros = [(name, zeros_like(x)) for name, x in floats.items()]
    return zeros + [pair for part in parts for pair in zip(inputs, part, strict=True)]
