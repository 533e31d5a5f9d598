"""Separates the parts of equal parameters, which an exporter computes only once.

The new biases of two attention layers are equal, so one is stored, and one Split node cuts it into
the biases of queries, keys and values for both layers.
"""

from collections.abc import Callable

import onnx

from ..files import protos
from .reads import Graph, Read


def unshare_parts(graph: Graph, intended: Callable[[Read, str], str | None]) -> dict[str, str]:
    """`intended` names the parameter that a read should come from, in place of a stored one.

    Returns the stored weight that each new one was copied from.
    """
    contents, nodes = graph.contents, list[onnx.NodeProto]()
    whole_of, split_from, copied = dict[str, str](), dict[str, str](), set[str]()

    def part_of(parameter: str, tensor: str) -> str:
        if tensor not in whole_of:
            if parameter not in contents.initializers:
                contents.duplicate(tensor, parameter)
                split_from[parameter] = tensor
            return parameter
        if f"{parameter}/{tensor}" not in copied:
            old = graph.producers[tensor]
            inputs = [part_of(parameter, old.input[0]), *old.input[1:]]
            new = onnx.helper.make_node(
                old.op_type, inputs, [f"{parameter}/{x}" for x in old.output]
            )
            new.attribute.extend(old.attribute)
            copied.update(new.output)
            nodes.append(new)
        return f"{parameter}/{tensor}"

    for node in contents.proto.graph.node:
        source = node.input[0] if node.op_type in ("Split", "Slice", "Transpose") else ""
        if source in whole_of or source in contents.initializers:
            whole_of |= dict.fromkeys(node.output, whole_of.get(source, source))
        else:
            for position, x in enumerate(node.input):
                if x in whole_of and (parameter := intended(Read(node, position), whole_of[x])):
                    node.input[position] = part_of(parameter, x)
        nodes.append(node)
    if copied:
        protos.replace_all(contents.proto.graph.node, nodes)
    return split_from
