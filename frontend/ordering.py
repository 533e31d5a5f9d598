"""Puts producers before their readers, and refuses a graph in which that cannot be done."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

import onnx

from ..support.errors import ModelError
from .files import protos
from .files.protos import Body, describe


def sort_model(model: onnx.ModelProto) -> None:
    for body in protos.model_bodies(model):
        _sort(body)
    for body in (model.graph, *model.functions):
        _require_defined(body)


def _require_defined(body: Body) -> None:
    defined = protos.defined_names(body)
    where = f' in the function "{body.name}"' if isinstance(body, onnx.FunctionProto) else ""
    for node in body.node:
        for name in protos.node_reads(node):
            if name not in defined:
                raise ModelError(f'{describe(node)}{where} reads "{name}", which nothing produces')
    for name in protos.output_names(body):
        if name not in defined:
            raise ModelError(f'nothing produces the output "{name}"{where}')


def _sort(body: Body) -> None:
    """Nodes keep their order as far as they can."""
    nodes = list(body.node)
    producers = _producers(nodes, protos.given_names(body))
    awaited = [{producers[n] for n in protos.node_reads(node) if n in producers} for node in nodes]
    if all(max(earlier, default=-1) < index for index, earlier in enumerate(awaited)):
        return
    readers = defaultdict(list)
    for index, earlier in enumerate(awaited):
        for producer in earlier:
            readers[producer].append(index)
    ready = [index for index, earlier in enumerate(awaited) if not earlier]
    rank: dict[int, int] = {}
    while ready:
        index = heapq.heappop(ready)
        rank[id(nodes[index])] = len(rank)
        for reader in readers[index]:
            awaited[reader].remove(index)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if len(rank) < len(nodes):
        raise ModelError(f"the graph has a cycle: {_cycle(nodes, awaited)}")
    body.node.sort(key=lambda node: rank[id(node)])


def _producers(nodes: Sequence[onnx.NodeProto], given: set[str]) -> dict[str, int]:
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                first = "an input or initializer"
                first = describe(nodes[producers[name]]) if name in producers else first
                raise ModelError(f'"{name}" is defined twice: by {first} and by {describe(node)}')
            producers[name] = index
    return producers


def _cycle(nodes: Sequence[onnx.NodeProto], awaited: Sequence[set[int]]) -> str:
    index = next(index for index, earlier in enumerate(awaited) if earlier)
    path: dict[int, int] = {}
    while index not in path:
        path[index] = len(path)
        index = min(awaited[index])
    steps = [describe(nodes[step]) for step in reversed([*list(path)[path[index] :], index])]
    return " -> ".join(steps if len(steps) <= 10 else [*steps[:8], "...", steps[-1]])
