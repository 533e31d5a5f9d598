"""The groups of settings that are nested in `SessionOptions`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from .. import enums
from ..arguments import dispatch
from ..enums import ExecutionPhaseIOSchedule, ReplicatedTensorSharding, TensorStorage, TileSet
from .record import Record
from .replica_groups import CommGroup


@dataclass
class AutomaticLossScalingSettings(Record):
    enabled: bool = False
    toTrackTensors: list[str] | None = None
    binEdgeLocation: float = 0.125
    thresholdUpperCountProportion: float = 1e-7
    updatePeriod: int = 1
    gradientTensorTrackingMethod: enums.GradientTensorTrackingMethod = (
        enums.GradientTensorTrackingMethod.AllNonViewChangingGradientTensors
    )


@dataclass
class BatchSerializationSettings(Record):
    factor: int = 0
    concatOnVirtualGraphChange: bool = True
    concatOnExecutionPhaseChange: bool = True
    concatOnPipelineStageChange: bool = True
    transformContext: enums.BatchSerializationTransformContext = (
        enums.BatchSerializationTransformContext.Fwd
    )
    method: enums.BatchSerializationMethod = enums.BatchSerializationMethod.UnrollDynamic
    batchSchedule: enums.BatchSerializationBatchSchedule = (
        enums.BatchSerializationBatchSchedule.Isomorphic
    )


@dataclass
class ExecutionPhaseSettings(Record):
    ALIASES: ClassVar[dict[str, str]] = {"schedule": "optimizerSchedule"}

    phases: int = 0
    stages: int = 2
    weightIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    activationIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    optimizerStateIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.OnDemand
    accumulatorIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    optimizerSchedule: enums.ExecutionPhaseSchedule = enums.ExecutionPhaseSchedule.Interleaving


@dataclass(init=False)
class TensorLocation(Record):
    """Built from its fields, or as `TensorLocation(storage, sharding[, shardingDomain])`."""

    storage: TensorStorage
    loadTileSet: TileSet
    storageTileSet: TileSet
    replicatedTensorSharding: ReplicatedTensorSharding
    shardingDomain: CommGroup

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        forms = [TensorLocation._in_full, TensorLocation._sharded]
        dispatch("__init__", forms, (self, *args), kwargs)

    def _in_full(
        self,
        storage: TensorStorage = TensorStorage.OnChip,
        loadTileSet: TileSet = TileSet.Compute,
        storageTileSet: TileSet = TileSet.Compute,
        replicatedTensorSharding: ReplicatedTensorSharding = ReplicatedTensorSharding.Off,
        shardingDomain: CommGroup | None = None,
    ) -> None:
        self.storage, self.loadTileSet, self.storageTileSet = storage, loadTileSet, storageTileSet
        self.replicatedTensorSharding = replicatedTensorSharding
        self.shardingDomain = shardingDomain or CommGroup()

    def _sharded(
        self,
        storage: TensorStorage,
        replicatedTensorSharding: ReplicatedTensorSharding,
        shardingDomain: CommGroup | None = None,
    ) -> None:
        tiles = TileSet.Compute
        self._in_full(storage, tiles, tiles, replicatedTensorSharding, shardingDomain)


@dataclass(init=False)
class TensorLocationSettings(Record):
    location: TensorLocation
    minElementsForOffChip: int
    minElementsForReplicatedTensorSharding: int

    def __init__(
        self,
        location: TensorLocation | TensorStorage = TensorStorage.OnChip,
        minElementsForOffChip: int = 2,
        minElementsForReplicatedTensorSharding: int = 8192,
        *,
        storage: TensorStorage | None = None,
    ) -> None:
        place = storage or location
        self.location = TensorLocation(place) if isinstance(place, TensorStorage) else place
        self.minElementsForOffChip = minElementsForOffChip
        self.minElementsForReplicatedTensorSharding = minElementsForReplicatedTensorSharding


@dataclass
class AccumulateOuterFragmentSettings(Record):
    schedule: enums.AccumulateOuterFragmentSchedule = enums.AccumulateOuterFragmentSchedule.Serial
    excludedVirtualGraphs: list[int] = field(default_factory=list)


@dataclass
class ReplicatedCollectivesSettings(Record):
    prepareScheduleForMergingCollectives: bool = False
    mergeAllReduceCollectives: bool = False
    mergeReduceScatterCollectives: bool = False
    mergeAllGatherCollectives: bool = False


@dataclass
class ExperimentalSettings(Record):
    customTransformApplierSettings: dict[str, list[str]] = field(default_factory=dict)
    createHostTransferableTensorWithOffset: bool = False


@dataclass
class AutodiffSettings(Record):
    stitchStrategy: enums.AutodiffStitchStrategy = (
        enums.AutodiffStitchStrategy.RecomputeAllNonInputs
    )
