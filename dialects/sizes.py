"""A module's run-time sizes, which it prints before its ops:

builtin.module attributes {sizes = #graph.assumptions<
  symbol length example 7 typical 256,
  guard length at_most 512 "node ..."
>} { ... }
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Data, Operation, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..support import dims
from ..support.assumptions import Assumptions, Guard, Symbol
from .attributes import parse_size, parse_text

_KEY = "sizes"
_WORDS = {">=": "at_least", "<=": "at_most", "==": "is", "!=": "is_not"}


@irdl_attr_definition
class AssumptionsAttr(Data[Assumptions]):
    name = "graph.assumptions"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Assumptions:
        found, relations = Assumptions(unifies=False), {word: sign for sign, word in _WORDS.items()}

        def number(keyword: str) -> int:
            parser.parse_keyword(keyword)
            return parser.parse_integer()

        def entry() -> None:
            if parser.parse_optional_keyword("symbol"):
                name = parser.parse_identifier()
                found.symbols[name] = Symbol(number("example"), number("typical"))
                return
            is_alias = parser.parse_optional_keyword("alias")
            if not is_alias:
                parser.parse_keyword("guard")
            size, word = parse_size(parser), parser.parse_optional_keyword_in(relations)
            if word is None or not isinstance(size, dims.Dim):
                parser.raise_error(f"expected a run-time size, then one of {', '.join(relations)}")
            if is_alias and (factor := dims.lone_factor(size)):
                found.aliases[factor] = parse_size(parser)
            else:
                found.add(Guard(size, relations[word], parser.parse_integer(), parse_text(parser)))

        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, entry)
        return found

    def print_parameter(self, printer: Printer) -> None:
        known = self.data
        entries = [
            *(
                (f"symbol {k} example {x.example} typical {x.typical}",)
                for k, x in known.symbols.items()
            ),
            *((f"alias {factor} is {size}",) for factor, size in known.aliases.items()),
            *(
                (f"guard {x.size} {_WORDS[x.relation]} {x.bound} ", x.cause)
                for x in known.guards.values()
            ),
        ]
        with printer.in_angle_brackets(), printer.indented():
            for number, (text, *causes) in enumerate(entries):
                printer.print_string(f"{',' * bool(number)}\n{text}")
                for cause in causes:
                    printer.print_bytes_literal(cause.encode())


def assumptions_of(op: Operation) -> Assumptions | None:
    """Those of the module that is or holds an op. A module of static sizes has none."""
    module = op.get_toplevel_object()
    attribute = module.attributes.get(_KEY) if isinstance(module, ModuleOp) else None
    return attribute and cast(AssumptionsAttr, attribute).data


def _symbols_in(x: object) -> Iterator[str]:
    """Those of a size, or of an attribute or tuple that holds sizes."""
    if isinstance(x, dims.Dim):
        yield from x.symbols
    elif isinstance(x, Data | ParametrizedAttribute):
        yield from _symbols_in(x.data if isinstance(x, Data) else x.parameters)
    elif isinstance(x, tuple):
        for part in x:
            yield from _symbols_in(part)


def require_listed_symbols(op: Operation) -> None:
    if used := set(_symbols_in((*op.properties.values(), *op.result_types))):
        listed = assumptions.symbols if (assumptions := assumptions_of(op)) else ()
        if unknown := used.difference(listed):
            raise VerifyException(f"the module does not list the symbol {min(unknown)}")


def set_assumptions(module: ModuleOp, assumptions: Assumptions) -> None:
    if assumptions.symbols:
        module.attributes[_KEY] = AssumptionsAttr(assumptions)


@contextmanager
def assuming(op: Operation, cause: str = "", *, recording: bool = True) -> Iterator[None]:
    """Within this, sizes compare under the module's assumptions, and may add guards to them."""
    if (assumptions := assumptions_of(op)) is None:
        yield
        return
    before = assumptions.cause
    assumptions.cause = (lambda: cause) if recording else None
    try:
        with assumptions.in_force():
            yield
    finally:
        assumptions.cause = before
