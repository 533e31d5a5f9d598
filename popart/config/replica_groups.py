"""Groups of replicas, and weights that differ between the groups."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benday.api.extend import steps

from ..arguments import dispatch
from ..enums import CommGroupType, VariableRetrievalMode
from ..errors import listed, popart_exception
from .record import Record


@dataclass
class CommGroup(Record):
    type: CommGroupType = CommGroupType.All
    replicaGroupSize: int = 0


class VariableSettings:
    """`VariableSettings([commGroup][, retrievalMode])` or `(stride, groupSize, mode)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        forms = [VariableSettings._grouped, VariableSettings._shared, VariableSettings._strided]
        dispatch("__init__", forms, (self, *args), kwargs)

    def _grouped(
        self,
        commGroup: CommGroup | None = None,
        retrievalMode: VariableRetrievalMode = VariableRetrievalMode.OnePerGroup,
    ) -> None:
        self._domain, self._mode = copy.copy(commGroup or CommGroup()), retrievalMode
        self.stride: int | None = None

    def _shared(self, retrievalMode: VariableRetrievalMode) -> None:
        self._grouped(None, retrievalMode)

    def _strided(
        self,
        stride: int,
        groupSize: int,
        mode: VariableRetrievalMode = VariableRetrievalMode.OnePerGroup,
    ) -> None:
        kind = CommGroupType.Consecutive if stride == 1 else CommGroupType.Orthogonal
        self._grouped(CommGroup(kind, groupSize), mode)
        self.stride = stride

    def getSharedVariableDomain(self) -> CommGroup:
        return copy.copy(self._domain)

    def getRetrievalMode(self) -> VariableRetrievalMode:
        return self._mode

    def isUsingCommGroup(self) -> bool:
        return self.stride is None

    def verify(self) -> None:
        sized = self._domain.type in (CommGroupType.Consecutive, CommGroupType.Orthogonal)
        if sized and self._domain.replicaGroupSize <= 0:
            raise popart_exception(
                f"Bad ReplicaGroupSize {self._domain.replicaGroupSize} for domain in "
                f"VariableSettings with CommGroupType::{self._domain.type.name}"
            )

    def groups(self, replicaCount: int) -> list[list[int]]:
        kind, size = self._domain.type.value, self._domain.replicaGroupSize
        try:
            return steps.replica_groups(kind, size, replicaCount, stride=self.stride)
        except ValueError as error:
            raise popart_exception(f"Invalid VariableSettings: {error}") from None

    def getGroupCount(self, replicaCount: int) -> int:
        return len(self.groups(replicaCount))

    def getRealGroupSize(self, replicaCount: int) -> int:
        return len(self.groups(replicaCount)[0])

    def getStride(self, replicaCount: int) -> int:
        first = self.groups(replicaCount)[0]
        return first[1] - first[0] if len(first) > 1 else 1

    def getGroupRepresentative(self, group: int) -> int:
        """The first replica of a group."""
        size = self._domain.replicaGroupSize
        if self.stride is not None:
            return group // self.stride * self.stride * size + group % self.stride
        steps = {CommGroupType.All: 0, CommGroupType.Consecutive: size}
        return group * steps.get(self._domain.type, 1)

    def numReplicasReturningVariable(self, replicaCount: int) -> int:
        everyone = self._mode is VariableRetrievalMode.AllReplicas
        return replicaCount if everyone else self.getGroupCount(replicaCount)

    def shapeOnHost(self, shape: Sequence[int], replicaCount: int) -> list[int]:
        count = self.getGroupCount(replicaCount)
        return list(shape) if count == 1 else [count, *shape]

    def shapeOnReplica(self, shape: Sequence[int], replicaCount: int, name: str = "") -> list[int]:
        count = self.getGroupCount(replicaCount)
        if count > 1 and list(shape[:1]) != [count]:
            raise popart_exception(
                f"Return mismatch with possibly appended outer dimension: '{name}' has shape "
                f"{listed(shape)}, whose first dimension should match the {count} replica groups"
            )
        return list(shape if count == 1 else shape[1:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VariableSettings) and vars(self) == vars(other)
