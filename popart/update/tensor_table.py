"""The named tensors of a step: which exist, which are state, and when an anchor samples each."""

import numpy as np

from benday.api.extend import steps
from benday.api.extend.tensors import BOOL, INT32, INT64, UINT32, UINT64, Tensor, TensorInfo

from ..config.configuration import Configuration
from ..enums import AnchorReturnTypeId
from ..errors import popart_exception
from .scalars import Scalar

_SAMPLES = {AnchorReturnTypeId.Final: "final", AnchorReturnTypeId.Sum: "sum"}
_NARROWED = {INT64: INT32, UINT64: UINT32}


class TensorTable:
    def __init__(self, config: Configuration, *, narrows: bool) -> None:
        """`narrows` says whether 64-bit integers come back as 32-bit ones, as from an IPU."""
        self.config, self._narrows = config, narrows
        self.infos: dict[str, TensorInfo] = {}
        self.anchored: set[str] = set()
        self.from_update: set[str] = set()
        """Those of the anchors that are written only at the end of a batch."""
        self.scalars: dict[str, Scalar] = {}
        self.state: dict[str, np.ndarray] = {}
        """The starting value of each variable that the model does not have."""
        self.owners: dict[str, str] = {}
        """The weight that each piece of optimizer state belongs to."""

    def declare(self, name: str, info: TensorInfo) -> None:
        dtype = _NARROWED.get(info.dtype, info.dtype) if self._narrows else info.dtype
        self.infos[name] = TensorInfo(dtype, info.shape)

    def _kind(self, name: str) -> AnchorReturnTypeId | None:
        flow = self.config.flow
        return flow.art(name).id() if flow.isAnchored(name) else None

    def is_final(self, name: str) -> bool:
        return self._kind(name) is AnchorReturnTypeId.Final

    def register(self, name: str, x: Tensor) -> None:
        """Give a tensor a name. If the name is an anchor, this value is what a run returns."""
        self.declare(name, x.info)
        if (kind := self._kind(name)) is None or name in self.anchored:
            return
        if kind is AnchorReturnTypeId.Sum and x.dtype == BOOL:
            raise popart_exception(f"The anchor '{name}' is BOOL, so it cannot be summed")
        self.anchored.add(name)
        period = self.config.flow.art(name).rp() if kind is AnchorReturnTypeId.EveryN else 1
        if x.size:
            value = x.cast(self.infos[name].dtype)
            steps.output(name, value, sample=_SAMPLES.get(kind, "all"), period=period)

    def register_from_update(self, name: str, x: Tensor) -> None:
        if self._kind(name) is AnchorReturnTypeId.EveryN and self.config.accumulation > 1:
            raise popart_exception(
                f"'{name}' has one value for each update, so with gradient accumulation it "
                "cannot be anchored with EveryN"
            )
        self.register(name, x)

    def sees_update(self, name: str) -> bool:
        """Whether an anchor on a variable gives its value after the update, and not before."""
        is_untied = self._kind(name) is AnchorReturnTypeId.EveryN
        is_early = is_untied or self.config.accumulates or self.config.options.useHostCopyOps
        return self.is_final(name) or not is_early

    def scalar(self, scalar: Scalar) -> Tensor:
        """Constants are read at run time too, so that they give the same bits as other values."""
        self.scalars[scalar.name] = scalar
        return steps.scalar(scalar.name, TensorInfo(scalar.dtype, ()))

    def variable(self, name: str, initial: np.ndarray, info: TensorInfo | None = None) -> Tensor:
        """`info` is what one replica sees, if `initial` has an axis of replica groups."""
        self.state[name] = initial
        return steps.variable(name, info or TensorInfo(initial.dtype, initial.shape))

    def require_anchors(self) -> None:
        for name in self.config.flow.anchors():
            if name not in self.anchored:
                raise popart_exception(f"Anchor tensor `{name}' not in Ir Tensors.")
