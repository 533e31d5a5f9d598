"""All that a session is given besides the model, and the combinations of it that are refused."""

from dataclasses import dataclass
from functools import cached_property

from ..enums import (
    AnchorReturnTypeId,
    DeviceType,
    MeanReductionStrategy,
    ReductionType,
    VirtualGraphMode,
)
from ..errors import popart_exception, poplar_exception
from ..logs import getLogger
from .dataflow import DataFlow
from .devices import DeviceInfo
from .optimizers import Optimizer, OptimizerValue
from .options import SessionOptions
from .patterns import Patterns, require_mandatory
from .prefixes import GRADIENT, RESTORED, STASHED

_NOT_COMPILED_IN = ("cachePath", "enableEngineCaching", "logDir", "compilationProgressLogger")


@dataclass(frozen=True)
class Configuration:
    flow: DataFlow
    device: DeviceInfo
    options: SessionOptions
    patterns: Patterns
    loss: str | None = None
    optimizer: Optimizer | None = None

    @property
    def trains(self) -> bool:
        return self.optimizer is not None

    @property
    def has_constant_weights(self) -> bool:
        return not self.trains and self.options.constantWeights

    @property
    def batches(self) -> int:
        return self.flow.batchesPerStep()

    @property
    def accumulates(self) -> bool:
        return self.options.enableGradientAccumulation

    @property
    def accumulation(self) -> int:
        return self.options.accumulationFactor if self.accumulates else 1

    @property
    def replicas(self) -> int:
        """Those of this process."""
        return self.options.replicatedGraphCount if self.options.enableReplicatedGraphs else 1

    @property
    def all_replicas(self) -> int:
        return self.options.getGlobalReplicationFactor()

    @property
    def virtual_graphs(self) -> int:
        return self.device.numIpus // self.replicas

    @property
    def averages(self) -> bool:
        return self.options.accumulationAndReplicationReductionType is ReductionType.Mean

    @property
    def keeps_running_mean(self) -> bool:
        strategy = self.options.meanAccumulationAndReplicationReductionStrategy
        return self.averages and strategy is MeanReductionStrategy.Running

    @property
    def is_explicit(self) -> bool:
        return self.options.useHostCopyOps and self.options.enableExplicitMainLoops

    @property
    def has_stale_weights(self) -> bool:
        return self.trains and self.options.enablePipelining and not self.accumulates

    @property
    def is_hardware(self) -> bool:
        return self.device.type in (DeviceType.Ipu, DeviceType.OfflineIpu)

    @property
    def rounds_stochastically(self) -> bool:
        return self.is_hardware and self.options.enableStochasticRounding

    @property
    def checks_floats(self) -> bool:
        return self.is_hardware and self.options.enableFloatingPointChecks

    def _anchored_with(self, prefix: str) -> list[str]:
        return [id.removeprefix(prefix) for id in self.flow.anchors() if id.startswith(prefix)]

    @cached_property
    def anchored_gradients(self) -> list[str]:
        """The tensors whose gradients are anchors."""
        return self._anchored_with(GRADIENT)

    @property
    def anchored_restores(self) -> list[str]:
        """The tensors that are anchored as a pipeline restores them, which is as they were."""
        return self._anchored_with(RESTORED) if self.options.enablePipelining else []

    @property
    def anchored_stashes(self) -> list[str]:
        return self._anchored_with(STASHED) if self.options.enablePipelining else []

    @property
    def pipeline_depth(self) -> int:
        return self.accumulation if self.accumulates else self.batches

    def leading_axes(self, anchor: str) -> list[int]:
        """What comes before a tensor's own shape in its anchor array."""
        returned, axes = self.flow.art(anchor), [self.replicas]
        if returned.id() is AnchorReturnTypeId.All:
            axes = [self.batches, self.accumulation, *axes]
        elif returned.id() is AnchorReturnTypeId.EveryN:
            axes = [self.batches // returned.rp(), self.accumulation, *axes]
        return [size for size in axes if size != 1]

    def has_periodic_anchor(self) -> bool:
        return any(self.flow.art(x).id() is AnchorReturnTypeId.EveryN for x in self.flow.anchors())

    def partials(self, op_type: str) -> str:
        """The partials type that the options give an op, as the program spelled it."""
        if "Conv" in op_type:
            return self.options.convolutionOptions.get("partialsType", "float")
        return (op_type in ("MatMul", "Gemm") and self.options.partialsTypeMatMuls) or "float"

    @cached_property
    def fingerprint(self) -> str:
        """All that decides the compiled code, spelled the same in every process."""
        options = {x: y for x, y in vars(self.options).items() if x not in _NOT_COMPILED_IN}
        anchors = {name: vars(self.flow.art(name)) for name in self.flow.anchors()}
        device = self.device.numIpus, self.is_hardware
        parts = options, anchors, self.optimizer, self.batches, self.loss, self.patterns, device
        return repr(list(map(_plain, parts)))

    def check(self) -> None:
        options = self.options
        require_mandatory(self.patterns)
        if not self.trains and not self.flow.nAnchors():
            raise popart_exception("User must specify an anchor tensor when doing inference.")
        if self.accumulates and not self.trains:
            raise popart_exception("Gradient Accumulation only available when training.")
        if options.accumulationFactor > 1 and not self.accumulates:
            raise popart_exception(
                "enableGradientAccumulation is false, but accumulationFactor > 1."
            )
        if min(self.accumulation, self.replicas) < 1:
            raise popart_exception("accumulationFactor and replicatedGraphCount must be positive")
        if options.accumulationAndReplicationReductionType is ReductionType.NoReduction:
            raise popart_exception("accumulationAndReplicationReductionType must be Sum or Mean")
        if options.enableExplicitMainLoops and not options.useHostCopyOps:
            raise popart_exception("enableExplicitMainLoops requires useHostCopyOps.")
        if options.enableExplicitMainLoops and self.has_periodic_anchor():
            raise popart_exception(
                "[MainLoops] AnchorReturnType::EveryN is unsupported when explicit main loops "
                "are enabled."
            )
        is_phased = options.virtualGraphMode is VirtualGraphMode.ExecutionPhases
        if options.executionPhaseSettings.phases > 1 and not is_phased:
            raise popart_exception(
                "> 1 execution phases requires VirtualGraphMode::ExecutionPhases"
            )
        if self.device.numIpus % self.replicas:
            raise popart_exception(
                "For replicated graphs, the number of IPUs must be divisible by the replication "
                f"factor, but there are {self.device.numIpus} for {self.replicas} replicas."
            )

    def check_for_device(self) -> None:
        """The refusals that wait until `prepareDevice`."""
        if self.options.virtualGraphMode is VirtualGraphMode.Off and self.virtual_graphs > 1:
            raise popart_exception(
                f"If virtual graphs are disabled, the replicated graph count ({self.replicas}) "
                f"needs to be equal to the number of IPUs ({self.device.numIpus})"
            )
        if self.options.enablePipelining and self.has_periodic_anchor():
            raise popart_exception("AnchorReturnType::EVERYN is not valid for pipelined models")
        # Each of Poplar's engine options is in a group, as "debug.instrument" is.
        for key in (key for key in self.options.engineOptions if "." not in key):
            raise poplar_exception(f"Unrecognised option '{key}'")
        for name in "enableStochasticRounding", "enableFloatingPointChecks":
            if getattr(self.options, name) and not self.is_hardware:
                getLogger("devicex").warn(f"{name} has no effect on a {self.device.type} device")


def _plain(x: object) -> object:
    """Sorts what has no order, and leaves out optimizer values that may change at run time."""
    if isinstance(x, OptimizerValue):
        return x.val() if x.isConst() else None
    if isinstance(x, Optimizer):
        return x.FAMILY, _plain(vars(x))
    if isinstance(x, dict):
        return sorted((key, _plain(value)) for key, value in x.items())
    return sorted(map(repr, x)) if isinstance(x, set) else x
