"""Attributes that hold plain Python values, and tensor types in NumPy's terms."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import IntegerType, NameLoc, Signedness, StringAttr, TensorType
from xdsl.ir import Attribute, Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..support import dims, dtypes
from ..support.dims import Dim
from ..support.dtypes import DType, TensorInfo
from ..support.factors import CODES, Factors

ELEMENT_TYPES: dict[DType, Attribute] = {
    dtypes.BOOL: builtin.i1,
    **{dtype: IntegerType(8 * dtype.itemsize) for dtype in dtypes.SIGNED},
    **{dtype: IntegerType(8 * dtype.itemsize, Signedness.UNSIGNED) for dtype in dtypes.UNSIGNED},
    dtypes.FLOAT16: builtin.f16,
    dtypes.BFLOAT16: builtin.bf16,
    dtypes.FLOAT32: builtin.f32,
    dtypes.FLOAT64: builtin.f64,
}
DTYPE_OF = {element: dtype for dtype, element in ELEMENT_TYPES.items()}


@lru_cache(maxsize=4096)
def tensor_type(info: TensorInfo) -> TensorType:
    """`tensor<?x4xf32, #graph.ints<[batch]>>` has the `Dim` of each `?` after it."""
    return TensorType(*type_parameters(info))


def type_parameters(info: TensorInfo) -> tuple[Any, list[int], Attribute]:
    shape = [builtin.DYNAMIC_INDEX if isinstance(n, Dim) else int(n) for n in info.shape]
    symbolic = tuple(n for n in info.shape if isinstance(n, Dim))
    return ELEMENT_TYPES[info.dtype], shape, Ints(symbolic) if symbolic else builtin.NoneAttr()


def info_of(value: SSAValue) -> TensorInfo:
    """The element type and shape of a tensor or memory."""
    # Passes ask this of every value many times, so the answer is kept on the immutable type.
    memo = vars(value.type)
    if "info" not in memo:
        if not isinstance(value.type, TensorType | builtin.MemRefType):
            raise VerifyException(f"expected a tensor, found {value.type}")
        shaped = cast(TensorType, value.type)
        symbolic = [n for x in shaped.parameters if isinstance(x, Ints) for n in x.data][::-1]
        is_named = lambda n: n == builtin.DYNAMIC_INDEX and symbolic
        shape = tuple(symbolic.pop() if is_named(n) else n for n in shaped.get_shape())
        if shaped.element_type not in DTYPE_OF or any(type(n) is int and n < 0 for n in shape):
            raise VerifyException(f"{shaped} needs a supported element type and every size")
        memo["info"] = TensorInfo(DTYPE_OF[shaped.element_type], shape)
    return memo["info"]


def parse_text(parser: AttrParser) -> str:
    """xDSL prints text that is not ASCII as escaped bytes, and does not read those as a string."""
    raw = parser.parse_optional_bytes_literal()
    return parser.parse_str_literal() if raw is None else raw.decode()


def parse_size(parser: AttrParser) -> int:
    """An integer, or a `Dim` as it prints: `2 * batch * div(length + 1, 2) - 3`."""

    def factor() -> int:
        if (name := parser.parse_optional_identifier()) is None:
            return parser.parse_integer(allow_boolean=False, allow_negative=False)
        if name not in dims.FUNCTIONS:
            return dims.symbol(name)
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_size(parser)
        )
        return dims.Factor.of(name, *operands).size

    def term() -> int:
        return factor() * (term() if parser.parse_optional_punctuation("*") else 1)

    total = -term() if parser.parse_optional_punctuation("-") else term()
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total += term() if sign == "+" else -term()
    return total


def parse_ints(parser: AttrParser) -> tuple[int, ...]:
    square = parser.Delimiter.SQUARE
    return tuple(parser.parse_comma_separated_list(square, lambda: parse_size(parser)))


@irdl_attr_definition
class Size(Data[int]):
    """An integer that may be a `Dim`."""

    name = "graph.size"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        with parser.in_angle_brackets():
            return parse_size(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class Ints(Data[tuple[int, ...]]):
    name = "graph.ints"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        with parser.in_angle_brackets():
            return parse_ints(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{list(self.data)}>")


@irdl_attr_definition
class FactorsAttr(Data[Factors | None]):
    """`<uint8, int8>`, `<float32, uint4, block = 32, zeros>`, or `<>` for plain operands."""

    name = "graph.factors"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Factors | None:
        types = {dtype.name: dtype for dtype in (*dtypes.DTYPES, *CODES.values())}
        pair: list[DType] = []
        options: dict[str, Any] = {}

        def parse_field() -> None:
            names = list(types if len(pair) < 2 else Factors._field_defaults)
            if (name := parser.parse_optional_keyword_in(names)) is None:
                parser.raise_error(f"expected one of {', '.join(names)}")
            if name in types:
                pair.append(types[name])
            elif name == "block":
                parser.parse_punctuation("=")
                options[name] = parser.parse_integer()
            else:
                options[name] = True

        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_field)
        factors = Factors(pair[0], pair[-1], **options) if pair else None
        if factors and not (len(pair) == 2 and factors.is_known):
            parser.raise_error("no kernel multiplies such factors")
        return factors

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(str(self.data or "<>"))


@irdl_attr_definition
class Flag(Data[bool]):
    name = "graph.flag"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> bool:
        with parser.in_angle_brackets():
            return parser.parse_boolean()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<true>" if self.data else "<false>")


@dataclass(frozen=True)
class Literal:
    """The elements of a constant in row-major order. One element stands for all of them."""

    dtype: DType
    raw: bytes

    @staticmethod
    def of(array: np.ndarray) -> Literal:
        return Literal(array.dtype, (array.flat[:1] if is_splat(array) else array).tobytes())

    @cached_property
    def elements(self) -> np.ndarray:
        return np.frombuffer(self.raw, self.dtype)

    def array(self, shape: dtypes.Shape) -> np.ndarray:
        if self.elements.size == 1:
            return np.broadcast_to(self.elements.reshape(()), shape)
        return self.elements.reshape(shape)

    def __repr__(self) -> str:
        """Short even for a large table, and still different for different elements."""
        return f"Literal({self.dtype.name}, {hashlib.blake2b(self.raw).hexdigest()})"

    def __str__(self) -> str:
        """Decimals if they read back to the same bits. If not, as for a negative NaN, the bytes."""
        # The lexer wants a point before an exponent.
        words = [re.sub(r"^(-?\d+)e", r"\1.0e", str(x).lower()) for x in self.elements]
        if self.dtype in dtypes.FLOATS:
            numbers = [int(word) if word.lstrip("-").isdigit() else float(word) for word in words]
            if np.array(numbers, self.dtype).tobytes() != self.raw:
                return f'{self.dtype.name}"{self.raw.hex()}"'
        return f"{self.dtype.name}[{', '.join(words)}]"

    @staticmethod
    def parse(parser: AttrParser) -> Literal:
        def element() -> float:
            sign = -1 if parser.parse_optional_punctuation("-") else 1
            if word := parser.parse_optional_keyword_in(("inf", "nan")):
                return sign * float(word)
            return sign * parser.parse_number(allow_boolean=True)

        dtype = np.dtype(parser.parse_identifier())
        if (digits := parser.parse_optional_str_literal()) is not None:
            return Literal(dtype, bytes.fromhex(digits))
        elements = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, element)
        return Literal(dtype, np.array(elements, dtype).tobytes())


def is_splat(array: np.ndarray) -> bool:
    """Whether an array is one element, possibly broadcast."""
    steps = zip(array.shape, array.strides, strict=True)
    return array.size > 0 and all(size == 1 or stride == 0 for size, stride in steps)


@irdl_attr_definition
class Elements(Data[Literal]):
    name = "graph.elements"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Literal:
        with parser.in_angle_brackets():
            return Literal.parse(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class Provenance(NamedTuple):
    """The node that an op came from. It is the op's location, for messages and profiles only."""

    node: str = ""
    kind: str = ""

    @staticmethod
    def of(op: Operation) -> Provenance:
        return Provenance.at(op.location)

    @staticmethod
    def at(location: Attribute) -> Provenance:
        match location:
            case NameLoc(desc=node, location=NameLoc(desc=kind)):
                return Provenance(node.data, kind.data)
            case _:
                return Provenance()

    @property
    @lru_cache(maxsize=1 << 14)  # noqa: B019  (xDSL verifies each attribute that is made)
    def location(self) -> NameLoc:
        return NameLoc(StringAttr(self.node), NameLoc(StringAttr(self.kind), builtin.NoneAttr()))

    @property
    def gradient(self) -> Provenance:
        return Provenance(self.node, f"{self.kind.removesuffix(' gradient')} gradient")

    def __str__(self) -> str:
        return f'node "{self.node}" ({self.kind})'
