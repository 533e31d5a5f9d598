"""What an update rule works with: one weight, its scalars, its state and its reductions."""

import numpy as np

from benday.api.extend import steps
from benday.api.extend.tensors import FLOAT16, FLOAT32, DType, Tensor, TensorInfo, zeros_like

from ..config.optimizers import SGD, Adam, Adaptive
from ..config.prefixes import ACCUM
from ..enums import DataType
from ..errors import popart_exception
from ..tensorinfo import numpy_dtype
from .loss_scaling import AutomaticScaling
from .ranks import sum_over_ranks
from .scalars import compound_scalars, sgd_variant, values_of
from .tensor_table import TensorTable


def state_names(weight: str) -> list[str]:
    """Every name that the optimizer state of a weight can have."""
    prefixes = "Accl___", "Accl1___", "Accl2___", "Accl3___", "Step___", "PreviousLossScaling_"
    return [*(prefix + weight for prefix in prefixes), f"Accl___{weight}_nesterovGrad"]


class WeightUpdate:
    """Rules compute in float32, or wider if the weight is. What they store is rounded."""

    def __init__(
        self,
        name: str,
        weight: Tensor,
        initial: np.ndarray,
        groups: list[list[int]],
        table: TensorTable,
        scaling: AutomaticScaling | None,
    ) -> None:
        self.name, self.dtype, self._weight = name, weight.dtype, weight
        self.initial, self._groups = initial, groups
        self.table, self.config = table, table.config
        self._scaling = scaling
        optimizer = self.config.optimizer
        assert isinstance(optimizer, SGD | Adam | Adaptive)
        self.optimizer, self.values = optimizer, values_of(optimizer, name)
        self.scalars = compound_scalars(optimizer, name, self.dtype, self.config)
        self.new: dict[str, Tensor] = {}
        """What the update assigns."""
        is_plain = isinstance(optimizer, SGD) and not sgd_variant(optimizer, name)
        self._unscaling = ("slr",) if is_plain else ("dpsf", "gs")
        self._computed = FLOAT32 if weight.dtype.itemsize < 4 else weight.dtype

    @property
    def w(self) -> Tensor:
        return self._weight.widened()

    def __getitem__(self, symbol: str) -> Tensor:
        value = self.table.scalar(self.scalars[symbol]).widened()
        if self._scaling and symbol in self._unscaling:
            value = value / self._scaling.factor()
        return value.cast(self._computed)

    def rounded(self, x: Tensor, dtype: DType | None = None) -> Tensor:
        return x.cast(dtype or self.dtype).cast(self._computed)

    def show(self, prefix: str, x: Tensor) -> None:
        """Name an intermediate value, so that it can be an anchor."""
        self.table.register_from_update(f"{prefix}___{self.name}", x)

    # State

    def _chosen(self, given: DataType) -> DType:
        if given is DataType.UNDEFINED:
            return self.dtype
        if (dtype := numpy_dtype(given)) not in (FLOAT32, FLOAT16):
            raise popart_exception(
                f"Unsupported data type {given.name} for the optimizer state of '{self.name}', "
                "currently only FLOAT16 and FLOAT are supported"
            )
        return dtype

    def state_type(self, position: int) -> DType:
        return self._chosen(self.optimizer.accl_types[position])

    def _variable(self, name: str, initial: np.ndarray, info: TensorInfo) -> Tensor:
        assert name in state_names(self.name)
        self.table.owners[name] = self.name
        return self.table.variable(name, initial, info).cast(self._computed)

    def state(self, name: str, dtype: DType, start: np.ndarray | float = 0) -> Tensor:
        initial = np.broadcast_to(np.asarray(start, dtype), self.initial.shape)
        return self._variable(name, initial, TensorInfo(dtype, self._weight.shape))

    def number(self, name: str, start: float) -> Tensor:
        """State of rank 0."""
        groups = self.initial.shape[: self.initial.ndim - self._weight.rank]
        return self._variable(name, np.full(groups, start, FLOAT32), TensorInfo(FLOAT32, ()))

    def keep(self, name: str, value: Tensor) -> Tensor:
        """Assign to the weight or its state, and return the value as it will be stored."""
        dtype = self.dtype if name == self.name else self.table.state[name].dtype
        self.new[name] = value.cast(dtype)
        return self.new[name].cast(self._computed)

    # Reductions

    def sum(self, name: str, x: Tensor) -> Tensor:
        return steps.accumulate(f"Sum___{name}", x)

    def accumulated(self, gradient: Tensor) -> Tensor:
        if not self.config.accumulates:
            return gradient
        name, is_mean = ACCUM + self.name, self.config.keeps_running_mean
        term = gradient.cast(self._chosen(self.optimizer.accum_type))
        total = steps.accumulate(name, term, mean=is_mean)
        is_reset = self.table.is_final(name) and not is_mean
        self.table.register(name, zeros_like(total) if is_reset else total)
        return total

    def over_replicas(self, x: Tensor) -> Tensor:
        """The sum over every replica, whatever their groups."""
        return sum_over_ranks(steps.all_reduce(x, self.config.replicas), self.config)

    def reduced(self, total: Tensor) -> Tensor:
        """The gradient of this replica's group."""
        is_grouped = len(self._groups) > 1
        count = len(self._groups[0]) if is_grouped else self.config.all_replicas
        wide = total.widened() if self.config.keeps_running_mean else total
        result = (
            steps.gather_group(wide, self._groups).sum(0)
            if is_grouped
            else self.over_replicas(wide)
        )
        return (result / count if self.config.keeps_running_mean else result).cast(total.dtype)
