"""Mixed precision: every float32 contraction, gradients included, gets half-precision operands."""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.tensor import Tensor, apply
from ...support.dtypes import FLOAT32
from ...support.plan import Partials, Precision
from ..contracts import DIFFERENTIATED, Pass
from ..rewriting import find, replace_each, tensors
from ..views import rebuilt, trace
from .dequantised import Dequantised


@dataclass(frozen=True)
class NarrowOperands(Pass):
    name = "narrow-operands"
    accepts, leaves = DIFFERENTIATED, DIFFERENTIATED
    precision: Precision = "float32"
    partials: Partials = "float"

    def rewrite(self, op: ModuleOp) -> None:
        if self.precision == "float32":
            return
        for attention in (*find(op, graph.AttentionOp), *find(op, graph.AttentionGradientOp)):
            attention.set(mixed=self.precision == "bfloat16")
        replace_each(op, graph.Contraction, self._narrow_product)

    def _narrow_product(self, op: graph.Contraction) -> Tensor | None:
        if op.info.dtype != FLOAT32:
            return None
        settings = op.settings | {"partials": op.partials.data or self.partials}
        return apply(type(op), *map(self._narrowed, tensors(op.operands)), **settings)

    def _narrowed(self, x: Tensor) -> Tensor:
        if x.constant is None:
            if Dequantised.of(x):
                return x  # Rounded, it would take more room than its codes do.
            base, views = trace(x.value)
            return rebuilt(self._rounded(Tensor(base)).value, views)
        return self._rounded(x)

    def _rounded(self, x: Tensor) -> Tensor:
        if x.constant is not None:
            with np.errstate(over="ignore"):
                if (np.isinf(x.constant.astype(self.precision)) & np.isfinite(x.constant)).any():
                    return x
        return x.cast(self.precision).cast(FLOAT32)
