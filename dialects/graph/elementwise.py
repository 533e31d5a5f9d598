"""Ops that work on each element alone. Their operands have one shape: broadcasts are explicit."""

from typing import ClassVar, cast

from xdsl.dialects.builtin import StringAttr, TensorType
from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def

from ...support.dtypes import BOOL, DTYPES, FLOATS, INTEGERS, NUMBERS, DType, TensorInfo
from ..syntax import require
from .base import Primitive, require_same_dtype


class Elementwise(Primitive):
    ARITY: ClassVar[int] = 1
    inputs = var_operand_def(TensorType)

    def verify_(self) -> None:
        require(len(self.inputs) == self.ARITY, f"the number of operands must be {self.ARITY}")
        super().verify_()

    @property
    def function(self) -> str:
        return self.name.removeprefix("graph.")


class Arithmetic(Elementwise):
    """A function of operands of one type. The table below says which there are."""

    DOMAIN: ClassVar[tuple[DType, ...]]
    COMPARES: ClassVar[bool]

    @classmethod
    def infer(cls, *inputs: TensorInfo) -> TensorInfo:
        if len(inputs) != cls.ARITY or inputs[0] != inputs[-1]:
            found = ", ".join(map(str, inputs))
            require(False, f"{cls.name} takes {cls.ARITY} operands of one type, found {found}")
        if inputs[0].dtype not in cls.DOMAIN:
            require(False, f"{cls.name} is not defined on {inputs[0].dtype.name}")
        return inputs[0]._replace(dtype=BOOL) if cls.COMPARES else inputs[0]


def _define(
    functions: str, arity: int, domain: tuple[DType, ...], compares: bool = False
) -> dict[str, type[Arithmetic]]:
    fields = {"ARITY": arity, "DOMAIN": domain, "COMPARES": compares}
    classes: dict[str, type[Arithmetic]] = {}
    for name in functions.split():
        base = type(f"{name.title()}Op", (Arithmetic,), {"name": f"graph.{name}"})
        classes[name] = irdl_op_definition(cast(type[Arithmetic], base))
        for field, value in fields.items():
            setattr(classes[name], field, value)
    return classes


# Integers wrap. `div` and `rem` truncate as in C, and give 0 for a zero divisor. A shift by the
# width or more shifts every bit out. `max`, `min` and `relu` keep NaN. `round` ties to even.
ARITHMETIC = {
    **_define("exp expm1 log log1p sqrt tanh erf sigmoid floor ceil round", 1, FLOATS),
    **_define("sin cos tan asin acos atan sinh cosh asinh acosh atanh", 1, FLOATS),
    **_define("pow atan2", 2, FLOATS),
    **_define("neg abs relu", 1, NUMBERS),
    **_define("add sub mul div rem", 2, NUMBERS),
    **_define("max min", 2, DTYPES),
    **_define("not", 1, (BOOL, *INTEGERS)),
    **_define("and or xor", 2, (BOOL, *INTEGERS)),
    **_define("shl shr", 2, INTEGERS),
    **_define("eq ne lt le", 2, DTYPES, compares=True),
}


@irdl_op_definition
class SelectOp(Elementwise):
    """The second operand where the first is true, else the third."""

    name = "graph.select"
    ARITY: ClassVar[int] = 3

    @classmethod
    def infer(cls, condition: TensorInfo, chosen: TensorInfo, other: TensorInfo) -> TensorInfo:
        require(condition.dtype == BOOL, "the condition must be boolean")
        require_same_dtype(chosen, other)
        require(condition.shape == chosen.shape == other.shape, "operands must have one shape")
        return chosen


@irdl_op_definition
class ExpectOp(Elementwise):
    """The condition itself. If an element is false, the call fails with `message`.

    Unlike `graph.check` it needs no reduction, so it fuses into any kernel. Past the commit point
    the call still runs to its end.
    """

    name = "graph.expect"
    message = prop_def(StringAttr)

    @classmethod
    def infer(cls, condition: TensorInfo, *, message: str) -> TensorInfo:
        require(condition.dtype == BOOL, "the condition must be boolean")
        return condition


_DTYPES_BY_NAME = {dtype.name: dtype for dtype in DTYPES}


def _named(name: str) -> DType:
    require(name in _DTYPES_BY_NAME, f"{name} is not a supported element type")
    return _DTYPES_BY_NAME[name]


@irdl_op_definition
class CastOp(Elementwise):
    """Convert values. Floats truncate toward zero and then wrap; NaN gives any integer."""

    name = "graph.cast"
    to = prop_def(StringAttr)

    @classmethod
    def infer(cls, x: TensorInfo, *, to: str) -> TensorInfo:
        return x._replace(dtype=_named(to))


@irdl_op_definition
class BitcastOp(Elementwise):
    """Read the bits of each element as another type of the same width."""

    name = "graph.bitcast"
    to = prop_def(StringAttr)

    @classmethod
    def infer(cls, x: TensorInfo, *, to: str) -> TensorInfo:
        dtype = _named(to)
        fits = dtype in NUMBERS and x.dtype in NUMBERS and dtype.itemsize == x.dtype.itemsize
        require(fits, f"cannot read the bits of {x} as {to}")
        return x._replace(dtype=dtype)
