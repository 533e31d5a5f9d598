"""What goes into a session and what comes back: anchors, input shapes and input settings."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from ..arguments import checked, dispatch
from ..enums import AnchorReturnTypeId, ExchangeStrategy, ReplicatedStreamMode, TileSet
from ..errors import popart_exception
from ..tensorinfo import TensorInfo

_NO_PERIOD = "A return period should not be supplied for this anchor return type"


class _Exchanged:
    """How an IPU would move a tensor to or from the host. It has no effect on a CPU."""

    _tile_set = TileSet.Compute
    _strategy = ExchangeStrategy.JustInTime

    def _exchange(
        self,
        tileSet: TileSet = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        self._tile_set, self._strategy = tileSet, exchangeStrategy

    def tileSet(self) -> TileSet:
        return self._tile_set

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._strategy


class AnchorReturnType(_Exchanged):
    """Which of a tensor's values in a run are returned: "Final", "EveryN", "All" or "Sum"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        forms = [AnchorReturnType._plain, AnchorReturnType._periodic]
        dispatch("__init__", forms, (self, *args), kwargs)

    def _plain(
        self,
        anchorReturnTypeString: str,
        tileSet: TileSet = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        self._id, self._period = self._parse(anchorReturnTypeString), 0
        if self._id is AnchorReturnTypeId.EveryN:
            raise popart_exception("Must specify return period with option 'EVERYN'")
        self._exchange(tileSet, exchangeStrategy)

    def _periodic(
        self,
        anchorReturnTypeString: str,
        returnPeriod: int,
        tileSet: TileSet = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        self._id, self._period = self._parse(anchorReturnTypeString), returnPeriod
        if self._id is not AnchorReturnTypeId.EveryN:
            raise popart_exception(_NO_PERIOD)
        if returnPeriod <= 0:
            raise popart_exception("Anchor return period must be greater than zero")
        self._exchange(tileSet, exchangeStrategy)

    @staticmethod
    def _parse(text: str) -> AnchorReturnTypeId:
        for member in AnchorReturnTypeId:
            if member.name.lower() == text.lower():
                return member
        raise popart_exception(f"Invalid anchor return type ID supplied: {text}")

    def id(self) -> AnchorReturnTypeId:
        return self._id

    def rp(self) -> int:
        if self._id is not AnchorReturnTypeId.EveryN:
            raise popart_exception(_NO_PERIOD)
        return self._period


class DataFlow:
    """How many batches one run takes, and the tensors that it returns."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        dispatch("__init__", [DataFlow._from_dict, DataFlow._from_list], (self, *args), kwargs)

    def _from_dict(self, batchesPerStep: int, anchorTensors: dict[str, AnchorReturnType]) -> None:
        self._anchors = dict(sorted(anchorTensors.items()))
        self.setBatchesPerStep(batchesPerStep)

    def _from_list(
        self,
        batchesPerStep: int,
        anchorIds: Sequence[str],
        anchorReturnType: AnchorReturnType | None = None,
    ) -> None:
        returned = anchorReturnType or AnchorReturnType("All")
        self._from_dict(batchesPerStep, dict.fromkeys(anchorIds, returned))

    @checked
    def setBatchesPerStep(self, batchesPerStep: int) -> None:
        if batchesPerStep <= 0:
            raise popart_exception("'Batches per step' must be greater than zero")
        for returned in self._anchors.values():
            period = returned.rp() if returned.id() is AnchorReturnTypeId.EveryN else 1
            if period > batchesPerStep:
                raise popart_exception("Return period must be <= to the number of batches per step")
            if batchesPerStep % period:
                raise popart_exception(
                    "Return period must be a factor of the number of batches per step"
                )
        self._batches = batchesPerStep

    def batchesPerStep(self) -> int:
        return self._batches

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, id: str) -> bool:
        return id in self._anchors

    def art(self, id: str) -> AnchorReturnType:
        if id not in self._anchors:
            raise popart_exception(f"Tensor '{id}' is not an anchor")
        return self._anchors[id]


class InputShapeInfo:
    """Types and shapes that replace those of the model's inputs."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    @checked
    def add(self, id: str, tensorInfo: TensorInfo) -> None:
        self._infos[id] = copy.copy(tensorInfo)

    def get(self, id: str) -> TensorInfo:
        if id not in self._infos:
            raise popart_exception(f"Unable to find input shape information for tensor '{id}'")
        return copy.copy(self._infos[id])

    def has(self, id: str) -> bool:
        return id in self._infos


class InputSettings(_Exchanged):
    """`InputSettings(tileSet, exchangeStrategy)` or `InputSettings(replicatedStreamMode)`."""

    _mode = ReplicatedStreamMode.Replicate

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        forms = [InputSettings._exchange, InputSettings._stream]
        dispatch("__init__", forms, (self, *args), kwargs)

    def _stream(self, replicatedStreamMode: ReplicatedStreamMode) -> None:
        self._mode = replicatedStreamMode

    def replicatedStreamMode(self) -> ReplicatedStreamMode:
        return self._mode
