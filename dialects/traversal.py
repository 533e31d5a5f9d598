"""Walks over ops, and over the producers and users of values."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

OpT = TypeVar("OpT", bound=Operation)


def walk(root: Operation | Block) -> list[Operation]:
    """Every op, each before those within it. xDSL's nested generators are much slower."""
    found: list[Operation] = []

    def visit(block: Block) -> None:
        op = block.first_op
        while op is not None:
            found.append(op)
            for region in op.regions:
                visit(region.block)
            op = op.next_op

    if isinstance(root, Block):
        visit(root)
        return found
    return [root, *(op for region in root.regions for op in walk(region.block))]


def captured(op: Operation) -> list[SSAValue]:
    """The outer values that an op's regions use."""
    if not op.regions:
        return []
    inner = [nested for region in op.regions for nested in region.walk()]
    local = {*inner, *op.walk_blocks()}
    used = (value for nested in inner for value in nested.operands)
    return list(dict.fromkeys(value for value in used if value.owner not in local))


def reads(op: Operation) -> list[SSAValue]:
    """Every outer value that an op uses."""
    return [*op.operands, *captured(op)]


def producers(op: Operation) -> list[Operation]:
    """The ops that make the values that an op uses."""
    return [value.owner for value in reads(op) if isinstance(value.owner, Operation)]


def users(value: SSAValue) -> Iterator[Operation]:
    return (use.operation for use in value.uses)


def enclosing(op: Operation, kind: type[OpT]) -> OpT | None:
    """The innermost op of a kind that holds `op`."""
    outer = op.parent_op()
    return outer if outer is None or isinstance(outer, kind) else enclosing(outer, kind)


def slice_of(
    values: Iterable[SSAValue], within: Callable[[Operation], bool] = lambda _: True
) -> list[Operation]:
    """The ops that the values are computed by, producers first, going only through `within`."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    pending = [(value.owner, False) for value in reversed(list(values))]
    while pending:
        op, expanded = pending.pop()
        if not isinstance(op, Operation):
            continue
        if expanded:
            order.append(op)
        elif op not in seen and within(op):
            seen.add(op)
            pending.append((op, True))
            pending.extend((value.owner, False) for value in reversed(reads(op)))
    return order
