"""Building pipeline ops from `Tensor` code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import SSAValue

from ..support.dtypes import TensorInfo
from . import pipeline, scope
from .attributes import tensor_type, type_parameters
from .tensor import Tensor

INDEX = IndexType()


@lru_cache(maxsize=4096)
def memory_type(info: TensorInfo) -> MemRefType:
    element, shape, symbolic = type_parameters(info)
    return MemRefType(element, shape, memory_space=symbolic)


def declare(
    kind: type[pipeline.Memory], info: TensorInfo, id: str = "", leading: Sequence[int] = ()
) -> SSAValue:
    whole = TensorInfo(info.dtype, (*leading, *info.shape))
    return scope.emit(kind, (), [memory_type(whole)], id=id).result


def load(memory: SSAValue, *indices: SSAValue) -> Tensor:
    kind = pipeline.RestoreOp if isinstance(memory.owner, pipeline.StashOp) else pipeline.LoadOp
    type = tensor_type(pipeline.element(memory, len(indices)))
    return Tensor(scope.emit(kind, [memory, *indices], [type]).result)


def store(x: Tensor, memory: SSAValue, *indices: SSAValue) -> None:
    """Broadcasts the value over any axes that the indices leave."""
    value = x.broadcast(pipeline.element(memory, len(indices)).shape).value
    scope.emit(pipeline.StoreOp, [value, memory, *indices])


def held(x: Tensor, id: str = "") -> SSAValue:
    """A new local memory that holds a value."""
    memory = declare(pipeline.LocalOp, x.info, id)
    store(x, memory)
    return memory


def index(*inputs: SSAValue, scales: Sequence[int] | None = None, **settings: Any) -> SSAValue:
    factors = scales or (1,) * len(inputs)
    return scope.emit(pipeline.IndexOp, inputs, [INDEX], scales=factors, **settings).result


@contextmanager
def counted(
    kind: type[pipeline.Counted], operands: Sequence[SSAValue] = (), **settings: Any
) -> Iterator[SSAValue]:
    """Build the body of a loop, stage or fork, given its index."""
    with scope.body_of(kind, *operands, arguments=[INDEX], **settings) as body:
        yield body.args[0]
