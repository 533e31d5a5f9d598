"""Finds the sequences that a Loop only appends to. Those are stacked outputs in all but name."""

from collections import Counter

import onnx

from ..files import protos


def appended_as_outputs(body: onnx.GraphProto, carried: list[int]) -> onnx.GraphProto | None:
    """A body without some carried values, which gives the element for each as a last output."""
    body = protos.copied(body)
    reads = Counter(name for node in body.node for name in protos.node_reads(node))
    reads.update(protos.output_names(body))
    producers = {name: node for node in body.node for name in node.output}
    elements = []
    for number in carried:
        name, element = body.output[1 + number].name, None
        while reads[name] == 1 and (node := producers.get(name)) is not None:
            if node.op_type == "SequenceInsert" and not any(node.input[2:]) and element is None:
                element = node.input[1]
            elif node.op_type != "Identity":
                return None
            body.node.remove(node)
            name = node.input[0]
        if element is None or reads[name] > 1 or name != body.input[2 + number].name:
            return None
        elements.append(onnx.ValueInfoProto(name=element))
    for number in reversed(carried):
        del body.input[2 + number], body.output[1 + number]
    body.output.extend(elements)
    return body
