"""Mixed precision: every float32 contraction, gradients included, gets half-precision operands."""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph, scope
from ...dialects.tensor import Tensor, apply
from ...support.dtypes import FLOAT32
from ...support.plan import Partials, Precision
from ..contracts import DIFFERENTIATED, Pass
from ..rewriting import find, replace, tensors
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
        for product in find(op, graph.Contraction):
            if product.info.dtype == FLOAT32:
                with scope.before(product):
                    operands = map(self._narrowed, tensors(product.operands))
                    settings = product.settings | {
                        "partials": product.partials.data or self.partials
                    }
                    replace(product, [apply(type(product), *operands, **settings).value])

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
