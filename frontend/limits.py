"""Refuses a model that is too large or too deep, without expanding any of it."""

from collections.abc import Iterable
from typing import NamedTuple

import onnx

from ..support.errors import ModelError
from .calls import FunctionKey, callee_key, local_functions
from .files.protos import graphs_in, subgraphs

MAX_NODES = 1_000_000
"""With each call of a function counted as the function's body."""
MAX_NESTING = 30
"""Subgraphs and function calls within one another."""
MAX_UNROLLED = 10_000
"""Steps of a loop that needs a copy of its body for each, as their shapes differ."""
MAX_RESULT_RANK = 64
"""NumPy has no arrays with more axes."""


class _Extent(NamedTuple):
    nodes: int = 0
    depth: int = 0
    holes: int = 0
    """How many times graphs that a caller passes as attributes are put in."""


def check_limits(model: onnx.ModelProto) -> None:
    functions = local_functions(model)
    known: dict[FunctionKey, _Extent] = {}
    active: list[FunctionKey] = []

    def of_function(key: FunctionKey, level: int) -> _Extent:
        if key in active:
            chain = " -> ".join(name for _, name, _ in [*active[active.index(key) :], key])
            raise ModelError(f"its functions are recursive: {chain}")
        if key not in known:
            active.append(key)
            body = of_nodes(functions[key].node, level)
            defaults = of_graphs(graphs_in(functions[key].attribute_proto), level)
            nodes = body.nodes + body.holes * defaults.nodes
            known[active.pop()] = _Extent(nodes, body.depth + defaults.depth, body.holes)
        return known[key]

    def of_graphs(graphs: Iterable[onnx.GraphProto], level: int) -> _Extent:
        nodes = [node for graph in graphs for node in graph.node]
        return of_nodes(nodes, level + 1) if nodes else _Extent()

    def of_nodes(body: Iterable[onnx.NodeProto], level: int) -> _Extent:
        _require_depth(level)
        nodes = depth = holes = 0
        for node in body:
            inner = of_graphs(subgraphs(node), level)
            passed = sum(bool(a.ref_attr_name) and a.type == a.GRAPH for a in node.attribute)
            key = callee_key(node)
            callee = of_function(key, level + 1) if key in functions else _Extent(holes=1)
            nodes += 1 + callee.nodes + callee.holes * inner.nodes
            holes += callee.holes * (inner.holes + passed)
            depth = max(depth, callee.depth + inner.depth)
            if max(nodes, holes) > MAX_NODES:
                raise ModelError(
                    f"with its functions expanded, it is past the limit of {MAX_NODES:,} nodes"
                )
        _require_depth(level + depth)
        return _Extent(nodes, depth + 1, holes)

    of_nodes(model.graph.node, 0)


def require_unrollable(steps: int) -> None:
    if steps > MAX_UNROLLED:
        raise ModelError(
            f"its shapes change from step to step, and it is past the limit of {MAX_UNROLLED:,} "
            "such steps"
        )


def require_rank(rank: int) -> None:
    if rank > MAX_RESULT_RANK:
        raise ModelError(f"its result has {rank} axes, past the limit of {MAX_RESULT_RANK}")


def _require_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"its subgraphs and functions are nested past the limit of {MAX_NESTING}")
