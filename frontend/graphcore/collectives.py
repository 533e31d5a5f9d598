"""Reductions across replicas, as arithmetic on the values of all of them. They have no gradient."""

from collections.abc import Callable

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, apply, constant
from ...support.dtypes import INT64
from ...support.errors import ModelError
from ...support.replicas import ALL, CONSECUTIVE, replica_groups
from ..node import Node
from .domain import annotation, imports

OPERATORS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda values: values.sum(0),
    lambda values: values.mean(0),
    lambda values: values.prod(0),
    lambda values: values.min(0),
    lambda values: values.max(0),
    lambda values: values.differs(0).min(0).cast(values.dtype),
    lambda values: values.differs(0).max(0).cast(values.dtype),
    lambda values: (values * values).sum(0),
)
"""Add, Mean, Mul, Min, Max, LogicalAnd, LogicalOr and SquareAdd, as models number them."""

LOCAL = len(OPERATORS)
"""The operator that leaves each replica its own value."""


def _groups(node: Node) -> list[list[int]]:
    if grouping := annotation(node, "__collectiveReplicaGrouping", None):
        _, stride, size = grouping
        return replica_groups(CONSECUTIVE, size, node.mode.replicas, stride=stride)
    kind, size = annotation(node, "__collectiveCommGroup", (ALL, 0))
    return replica_groups(kind, size, node.mode.replicas)


def _own(by_replica: dict[int, list[int]] | dict[int, int]) -> Tensor:
    """This replica's entry in a table."""
    table = constant([by_replica[replica] for replica in sorted(by_replica)], INT64)
    return f.take(table, apply(graph.ReplicaOp), 0)


def gather_group(x: Tensor, groups: list[list[int]]) -> Tensor:
    """The values of the replicas in this one's group, stacked."""
    if len(groups[0]) == 1:
        return x.unsqueeze(0)
    values = apply(graph.AllGatherOp, x, replicas=sum(map(len, groups)))
    if len(groups) == 1:
        return values
    return f.take(values, _own({member: group for group in groups for member in group}), 0)


@imports("ReplicatedAllReduce")
def all_reduce(x: Tensor, *, node: Node) -> Tensor:
    x, groups = f.stop_gradient(x), _groups(node)
    if (operator := annotation(node, "__collectiveOperator", 0)) == LOCAL:
        return x
    if not 0 <= operator < LOCAL:
        raise ModelError(f"{operator} is not the number of a collective operator")
    return OPERATORS[operator](gather_group(x, groups))


@imports("ReplicatedReduceScatter")
def reduce_scatter(x: Tensor, *, node: Node) -> Tensor:
    groups = _groups(node)
    members = len(groups[0])
    flat = f.pad(all_reduce(x, node=node).reshape([x.size]), [0], [-x.size % members])
    rank = _own({member: place for group in groups for place, member in enumerate(group)})
    return f.take(flat.reshape((members, flat.size // members)), rank, 0)
