"""What all graph ops share."""

from typing import Any

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import result_def, traits_def
from xdsl.traits import Pure

from ...support.dtypes import BOOL, TensorInfo
from ..attributes import info_of
from ..syntax import Op, require

COMBINERS = ("add", "mul", "max", "min")


class Primitive(Op):
    """A pure op with one result. Its shape rule serves both the builder and the verifier."""

    result = result_def(TensorType)
    traits = traits_def(Pure())

    @classmethod
    def infer(cls, *operands: Any, **settings: Any) -> TensorInfo:
        raise NotImplementedError

    def verify_(self) -> None:
        expected, found = self.infer(*map(info_of, self.operands), **self.settings), self.info
        require(found == expected, f"result is {found}, expected {expected}")

    @property
    def info(self) -> TensorInfo:
        return info_of(self.results[0])


def require_axes(x: TensorInfo, axes: tuple[int, ...]) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.rank for axis in axes):
        require(False, f"axes {list(axes)} must be distinct axes of {x}")


def require_same_dtype(*operands: TensorInfo) -> None:
    if any(operand.dtype != operands[0].dtype for operand in operands):
        require(False, f"element types differ: {', '.join(map(str, operands))}")


def require_combiner(combiner: str, *others: str) -> None:
    require(combiner in (*COMBINERS, *others), f'"{combiner}" is not one of {COMBINERS}')


def require_partials(partials: str) -> None:
    require(partials in ("", "half", "float"), f'"{partials}" is not a partials type')


def require_condition(condition: SSAValue) -> None:
    require(info_of(condition) == (BOOL, ()), "the condition must be a boolean scalar")
