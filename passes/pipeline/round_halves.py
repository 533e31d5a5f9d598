"""Gives float16 another arithmetic than IEEE's, wherever a step rounds to it."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import functions as f
from ...dialects import graph, memory, pipeline, scope
from ...dialects.tensor import Tensor, apply, iota, where
from ...support.dtypes import FLOAT16, FLOAT32, FLOAT64, LARGEST_FLOAT16, UINT64, TensorInfo
from ..contracts import STEP, Pass
from ..rewriting import remove_dead_code, replace_each, tensors

_EXACT = "neg", "abs", "max", "min", "relu", "floor", "ceil", "round"


@dataclass(frozen=True)
class RoundHalves(Pass):
    """It follows `build-step`, so that it sees gradients, accumulators and updates alike."""

    name = "round-halves"
    accepts, leaves = STEP, STEP
    saturates: bool = False
    """Whether a finite number that is too large becomes the largest, and not infinity."""
    dither: str = ""
    """A scalar of the step that seeds stochastic rounding. All replicas make the same draws."""

    def rewrite(self, op: ModuleOp) -> None:
        if self.saturates or self.dither:
            replace_each(op, graph.Primitive, _Rounding(self, op).rewritten)
            remove_dead_code(op)


def _computes(op: graph.Primitive) -> bool:
    """Whether its result may be no float16, though its operands are."""
    if isinstance(op, graph.Arithmetic):
        return op.function not in _EXACT
    is_combining = isinstance(op, graph.ReduceOp | graph.ScatterOp)
    return is_combining and op.settings["combiner"] in ("add", "mul")


def _clamped(x: Tensor) -> Tensor:
    return f.minimum(f.maximum(x, -LARGEST_FLOAT16), LARGEST_FLOAT16)


class _Rounding:
    def __init__(self, options: RoundHalves, module: ModuleOp) -> None:
        self.options, self.top = options, module.body.block
        self.memories: dict[object, SSAValue] = {}
        self.draws = 0

    def rewritten(self, op: graph.Primitive) -> Tensor | None:
        operands = tensors(op.operands)
        again = lambda: apply(type(op), *(x.widened() for x in operands), **op.settings)
        if op.info.dtype != FLOAT16:
            # Half partials round within the kernel, and a sum that has overflowed stays infinite.
            is_half = isinstance(op, graph.Contraction) and op.partials.data == "half"
            return _clamped(again()) if is_half and self.options.saturates else None
        if isinstance(op, graph.CastOp):
            return self.rounded(operands[0], op) if operands[0].dtype.itemsize > 1 else None
        return self.rounded(again(), op) if _computes(op) else None

    def rounded(self, x: Tensor, op: Operation) -> Tensor:
        x = x if x.dtype == FLOAT64 else x.cast(FLOAT32)
        if self.options.saturates:
            x = where(f.is_finite(x), _clamped(x), x)
        if self.options.dither:
            x = f.round_stochastically(x.cast(FLOAT32), self.key(op))
        return x.cast(FLOAT16)

    def key(self, op: Operation) -> Tensor:
        """It differs between ops, batches and micro-batches."""
        self.draws += 1
        key, outer = f.mix(memory.load(self.shared(self.options.dither)), self.draws), op
        while outer := outer.parent_op():
            if isinstance(outer, pipeline.RepeatOp):
                numbers = self.shared(outer.count.data)
                key = f.mix(key, memory.load(numbers, outer.body.block.args[0]))
        return key

    def shared(self, which: str | int) -> SSAValue:
        """The scalar of a name, or the numbers below a count."""
        if which not in self.memories:
            with scope.at(InsertPoint.at_start(self.top)):
                self.memories[which] = (
                    memory.declare(pipeline.ScalarOp, TensorInfo(UINT64, ()), which)
                    if isinstance(which, str)
                    else memory.held(iota(which), "numbers")
                )
        return self.memories[which]
