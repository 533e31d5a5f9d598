"""What a step does around the model, for optimizers and sessions to write in `Tensor` code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from ..support.dtypes import FLOAT32, TensorInfo
from . import graph, scope
from .attributes import Provenance, tensor_type
from .functions import stack
from .tensor import Tensor, apply, constant


def variable(name: str, info: TensorInfo) -> Tensor:
    """The value of a weight or of state, before this update. State starts as zeros."""
    return Tensor(scope.emit(graph.WeightOp, (), [tensor_type(info)], id=name).result)


def scalar(name: str, info: TensorInfo | None = None) -> Tensor:
    """A value that the host may change between calls."""
    type = tensor_type(info or TensorInfo(FLOAT32, ()))
    return Tensor(scope.emit(graph.ScalarOp, (), [type], id=name).result)


def assign(name: str, value: Tensor) -> None:
    scope.emit(graph.AssignOp, [value.value], id=name)


def expect(condition: Tensor, message: str) -> Tensor:
    """The condition. Where it is false the call fails, though one that has committed finishes."""
    return apply(graph.ExpectOp, condition, message=message)


def revert(condition: Tensor) -> None:
    """If the condition holds, drop what the batch's micro-batches assigned, such as statistics."""
    scope.emit(graph.RevertOp, [condition.value])


def output(
    name: str, value: Tensor, *, sample: str = "all", period: int = 1, shared: bool = False
) -> None:
    """Return a value from each replica, or just once if they all have the same (`shared`)."""
    scope.emit(graph.OutputOp, [value.value], id=name, sample=sample, period=period, shared=shared)


def accumulate(name: str, x: Tensor, *, mean: bool = False) -> Tensor:
    """The sum or mean over the batch's micro-batches so far. An update sees the final one."""
    return apply(graph.AccumulateOp, x, id=name, mean=mean)


def all_reduce(x: Tensor, replicas: int) -> Tensor:
    """The sum over the replicas."""
    if replicas == 1:
        return x
    each = apply(graph.AllGatherOp, x, replicas=replicas).widened()
    # A few terms are written out, so that they fuse with what follows.
    total = sum((each[i] for i in range(1, replicas)), each[0]) if replicas <= 4 else each.sum(0)
    return total.cast(x.dtype)


def exchange(function: str, argument: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors as a host function leaves them, having been given them to change in place."""
    values = [x.value for x in tensors]
    op = scope.emit(
        graph.ReportOp, values, [x.type for x in values], function=function, argument=argument
    )
    return list(map(Tensor, op.results))


def histogram(tensors: Sequence[Tensor], edge: float) -> Tensor:
    """How many elements are smaller in magnitude than `edge`, and how many are not, as float32."""
    below = sum(
        ((abs(x.widened()) < edge).cast("int32").sum().cast("int64") for x in tensors), constant(0)
    )
    return stack([below, sum(x.size for x in tensors) - below]).cast(FLOAT32)


def labelled(name: str, kind: str) -> AbstractContextManager[None]:
    """Build ops as if they came from a node with this name and op type."""
    return scope.in_node(Provenance(name, kind))


def updating() -> AbstractContextManager[object]:
    """Build what happens once for each batch. It can use the values that `accumulate` returns."""
    return scope.body_of(graph.UpdateOp)
