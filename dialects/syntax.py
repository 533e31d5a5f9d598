"""The base of all of Benday's ops, and the one syntax that they share:

%result = dialect.op(%operand, ...) property = value ... : result types { regions }
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Self, cast

from xdsl.dialects.builtin import UNKNOWN_LOC, IntAttr, LocationAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Data, Operation, Region, SSAValue
from xdsl.irdl import BaseAttr, IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..support.dims import Dim, is_static
from .attributes import (
    Elements,
    FactorsAttr,
    Flag,
    Ints,
    Literal,
    Size,
    info_of,
    parse_ints,
    parse_size,
    parse_text,
)
from .sizes import assuming, require_listed_symbols

NO = Flag(False)
NO_FACTORS = FactorsAttr(None)
NO_INTS = Ints(())
NO_TEXT = StringAttr("")
ZERO = IntAttr(0)
NO_SIZE = Size(0)


_PARSERS = {
    IntAttr: Parser.parse_integer,
    StringAttr: parse_text,
    Size: parse_size,
    Ints: parse_ints,
    Flag: Parser.parse_boolean,
    Elements: Literal.parse,
}


def _parse_operand(parser: Parser) -> SSAValue:
    """Every value is defined before it is used, so the syntax need not repeat its type."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error("this value has not been defined", operand.span)
    return values[operand.index]


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise VerifyException(complaint)


def require_at_least(least: int, op: Op, *properties: str) -> None:
    for name in properties:
        require(op.settings[name] >= least, f"{name} must be at least {least}")


def require_no_arguments(op: Op) -> None:
    require(not any(region.block.args for region in op.regions), "its regions take no arguments")


def require_top_level(op: Op) -> None:
    require(isinstance(op.parent_op(), ModuleOp), "it cannot be inside another op")


def as_size(n: int) -> int:
    return n if isinstance(n, Dim) else int(n)


@lru_cache(maxsize=4096)
def _attribute(kind: type[Data[Any]], value: Any) -> Attribute:
    return kind.new(value)


class _Concrete(ABCMeta):
    """Makes `isinstance` fast. No op has virtual subclasses, so it need not search for any."""

    __instancecheck__ = type.__instancecheck__


class Op(IRDLOperation, metaclass=_Concrete):
    """An op whose properties are plain values."""

    @classmethod
    @cache
    def declared(cls) -> dict[str, tuple[type[Data[Any]], Attribute | None]]:
        """Each property's attribute class and default."""
        found: dict[str, tuple[type[Data[Any]], Attribute | None]] = {}
        for name, definition in cls.get_irdl_definition().properties.items():
            bases = definition.constr.get_bases() or {cast(BaseAttr, definition.constr).attr}
            found[name] = (cast(type[Data[Any]], next(iter(bases))), definition.default_value)
        return found

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        results: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        *,
        location: LocationAttr = UNKNOWN_LOC,
        attributes: Mapping[str, Attribute] = {},
        **settings: Any,
    ) -> Self:
        op = cls.create(
            operands=operands,
            result_types=results,
            regions=regions,
            location=location,
            attributes=attributes,
            properties={name: value for name, (_, value) in cls.declared().items() if value},
        )
        op.set(**settings)
        return op

    def set(self, **settings: Any) -> None:
        for name, value in settings.items():
            kind, _ = self.declared()[name]
            if kind is Ints:
                value = tuple(map(as_size, value))
            elif kind is Size:
                value = as_size(value)
            elif kind is IntAttr:
                value = int(value)
            elif kind is Flag:
                value = bool(value)
            self.properties[name] = kind.new(value) if kind is Elements else _attribute(kind, value)

    @property
    def settings(self) -> dict[str, Any]:
        """The properties, as plain values."""
        return {name: cast(Data[Any], value).data for name, value in self.properties.items()}

    @property
    def is_static(self) -> bool:
        """Whether neither its properties nor its results have a run-time size."""
        lists = (x.data for x in self.properties.values() if isinstance(x, Ints))
        shapes = (info_of(y).shape for y in self.results)
        return all(map(is_static, (self.settings.values(), *lists, *shapes)))

    def verify(self, verify_nested_ops: bool = True) -> None:
        require_listed_symbols(self)
        with assuming(self, recording=False):
            super().verify(verify_nested_ops)

    def print(self, printer: Printer) -> None:
        if self.operands:
            with printer.in_parens():
                printer.print_list(self.operands, printer.print_ssa_value)
        for name, (_, default) in self.declared().items():
            if (value := self.properties.get(name)) == default:
                continue
            printer.print_string(f" {name}" if value == Flag(True) else f" {name} = ")
            if isinstance(value, StringAttr):
                printer.print_attribute(value)
            elif type(value) not in _PARSERS:
                cast(Data[Any], value).print_parameter(printer)
            elif not isinstance(value, Flag):
                data = cast(Data[Any], value).data
                printer.print_string(str(list(data) if isinstance(value, Ints) else data))
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, lambda: _parse_operand(parser)
        )
        settings: dict[str, Any] = {}
        while name := parser.parse_optional_keyword_in(cls.declared()):
            kind, _ = cls.declared()[name]
            if kind is not Flag:
                parser.parse_punctuation("=")
            settings[name] = kind is Flag or _PARSERS.get(kind, kind.parse_parameter)(parser)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        results: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            results = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions: list[Region] = []
        while (region := parser.parse_optional_region()) is not None:
            regions.append(region)
        extra = dict(attributes.data) if attributes else {}
        return cls.make(operands or (), results, regions, attributes=extra, **settings)


def ops_among(names: Mapping[str, object]) -> list[type[Operation]]:
    """The op classes among a module's names, without the bases that they share."""
    kinds = (x for x in names.values() if isinstance(x, type) and issubclass(x, Op))
    return [kind for kind in kinds if "name" in vars(kind)]
