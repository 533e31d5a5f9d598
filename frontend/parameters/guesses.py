"""Whether a weight is a parameter, going by its role where the file does not say."""

import numpy as np

from .reads import Graph, Kind, Read, Role

_MASKED = -1e4
"""The mildest value that people add to a score to mask it."""


def is_parameter(graph: Graph, read: Read, kind: Kind) -> bool:
    role, weight = graph.role(read), read.tensor
    if role in (Role.QUANTISATION, Role.STATISTIC) or kind == Kind.CONSTANT:
        return False
    if kind == Kind.PARAMETER:
        return True
    if role == Role.LAYER:
        return not _is_part_of_group_norm(graph, read)
    x = graph.values(weight).astype(np.float32)
    if kind == Kind.UNKNOWN:
        is_literal = role == Role.SETTING or not x.ndim
        if is_literal or (role == Role.FIRST_STATE and not x.any()):
            return False
    return not (_is_mask(read, x) or _is_sinusoid(x) or _standardises(graph, read))


def _is_part_of_group_norm(graph: Graph, read: Read) -> bool:
    """It is written as an InstanceNormalization of reshaped data, with ones and zeros."""
    node = read.node
    return (
        node.op_type == "InstanceNormalization"
        and graph.made_by(node.input[0]) == "Reshape"
        and all(x.node.op_type == "Reshape" for y in node.output for x in graph.reads[y])
        and graph.is_uniform(read.tensor)
    )


def _is_mask(read: Read, x: np.ndarray) -> bool:
    """One that is added to scores, one that replaces them, or one that multiplies them."""
    if not np.isfinite(x).all():
        return True
    if x.min() <= _MASKED and (x.max() == 0 or read.node.op_type == "Where" or not x.ndim):
        return True
    is_binary = x.min() == 0 and x.max() == 1 and bool(np.isin(x, (0, 1)).all())
    return is_binary and x.squeeze().ndim > 1 and read.node.op_type != "Gather"


def _is_sinusoid(x: np.ndarray) -> bool:
    """In a table of positions or of rotary angles, the first column has the frequency 1."""
    if x.ndim < 2 or len(column := x[..., 0].ravel()) < 3:
        return False
    positions = np.arange(len(column))
    return any(np.allclose(column, wave(positions), atol=4e-3) for wave in (np.sin, np.cos))


def _standardises(graph: Graph, read: Read) -> bool:
    """Whether it is the mean or the deviation in `(input - mean) / deviation`."""
    node, position = read
    if position != 1 or node.op_type not in ("Sub", "Div"):
        return False
    if node.op_type == "Sub":
        pairs = [(node, x.node) for y in node.output for x in graph.reads[y]]
    else:
        pairs = [(graph.producers.get(node.input[0]), node)]
    return bool(pairs) and all(
        first is not None
        and (first.op_type, second.op_type) == ("Sub", "Div")
        and first.input[0] in graph.inputs
        and {first.input[-1], second.input[-1]} <= graph.contents.initializers.keys()
        for first, second in pairs
    )
