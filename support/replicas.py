"""How replicas are divided into groups."""

from .errors import InputError

ALL, CONSECUTIVE, ORTHOGONAL, UNGROUPED = range(4)
"""The kinds of division, as models number them."""


def replica_groups(
    kind: int, size: int, replicas: int, *, stride: int | None = None
) -> list[list[int]]:
    """Groups of `size` replicas, `stride` apart. The kind decides what is not given."""
    size = {ALL: replicas, UNGROUPED: 1}.get(kind, size)
    if stride is None:
        stride = replicas // size if kind == ORTHOGONAL and size > 0 else 1
    if min(size, stride) <= 0 or replicas % (span := size * stride):
        raise InputError(f"{replicas} replicas cannot be divided into groups of {size}")
    blocks = range(0, replicas, span)
    return [list(range(at + i, at + span, stride)) for at in blocks for i in range(stride)]
