"""Schedules: all that the `schedule` pass decides about a kernel, as attributes with named fields.

One prints as `<lanes = 8, rows = 6, pack_rhs>`, without the fields that have their defaults.
A number that the kernel takes as an argument may be a `Dim`.
A *register block* is the rows and columns of sums that the micro-kernel holds in registers, and a
*panel* is the strip of the right operand that is as wide as one.
"""

from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..attributes import parse_ints, parse_size
from ..syntax import require

NO_AXIS = -1
FieldsT = TypeVar("FieldsT", bound=NamedTuple)


class ContractAxes(NamedTuple):
    """How many of a contraction's axes have each role. They come in this order."""

    batch: int = 0
    rows: int = 0
    columns: int = 0
    depth: int = 0


class LoopSchedule(NamedTuple):
    lanes: int
    vector_axis: int = NO_AXIS
    """Advances `lanes` elements at a time."""
    split_axis: int = NO_AXIS
    """Each tile takes a range of it and of the outer, or inner, axes before it."""
    dynamic_axes: tuple[int, ...] = ()
    """Their sizes are arguments of the kernel, so that other shapes can use the same code."""
    unrolled_axes: tuple[int, ...] = ()
    """Reductions over them are written out, with no loop."""
    blocked_axes: tuple[int, ...] = ()
    """Sums over them add up partial sums of `sum_block` steps, which bounds the rounding error."""
    sum_block: int = 0


class ContractSchedule(NamedTuple):
    """`rows` by `columns` is the register block. The tiles share the result out in parts, and work
    through a part one cache block at a time. `depth_block` counts along the first depth axis."""

    lanes: int
    rows: int
    columns: int
    row_block: int
    column_block: int
    depth_block: int
    batch_parts: int = 1
    row_parts: int = 1
    column_parts: int = 1
    line_axes: int = 1
    """The last so many row axes form an evenly spaced line, which register blocks cut up."""
    static_rows: bool = False
    """Whether the number of rows is compiled in. If not, it is an argument of the kernel."""
    pack_lhs: bool = False
    pack_rhs: bool = False
    """Whether each block of the operand is first copied to scratch."""
    unroll: int = 1
    """A lone loop over depth takes so many steps at a time. The innermost of several is written
    out if it has no more."""
    prefetch: int = 0
    """How many bytes of the next block of panels to request at each step of depth."""

    @property
    def parts(self) -> tuple[int, int, int]:
        return self.batch_parts, self.row_parts, self.column_parts


class EpilogueSchedule(NamedTuple):
    lanes: int
    prefetch_views: tuple[int, ...] = ()
    """The operands whose rows are requested while the sums are being computed."""


class WinogradSchedule(NamedTuple):
    """The kernel transforms `patch_block` patches at a time, and its register blocks have `rows`
    rows. The tiles share out the patches and the panels in parts."""

    lanes: int
    rows: int
    patch_block: int
    patch_parts: int = 1
    column_parts: int = 1
    prefetch: int = 0
    """How many bytes of the next filters, or sums of a gradient, to request per step of depth."""


class AttentionSchedule(NamedTuple):
    """The kernel takes `query_block` queries at a time. Its register blocks have `rows` rows, and
    their columns are keys (for scores), the features of queries, or the features of values."""

    lanes: int
    rows: int
    score_columns: int
    tail_columns: int
    """A narrower register block, for the last scores of a row if they fit in it."""
    query_columns: int
    value_columns: int
    query_block: int
    panel_block: int
    """How many elements of a panel stay in L1 while the rows of a block pass over them."""
    key_capacity: int
    """How many keys a row of scores has room for."""
    prefetch: int = 0
    """How many elements of each row of the next head to request."""
    few_queries: int = 0
    """With at most so many queries, the keys and values are read where they lie, unpacked."""
    in_words: bool = False
    """Whether the other products round their operands to bfloat16, and multiply pairs."""


class FieldsAttr(Data[FieldsT]):
    """Holds a named tuple of integers, flags and lists of integers."""

    FIELDS: ClassVar[Any]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> FieldsT:
        names, defaults, found = cls.FIELDS._fields, cls.FIELDS._field_defaults, {}

        def parse_field() -> None:
            unseen = [name for name in names if name not in found]
            if (name := parser.parse_optional_keyword_in(unseen)) is None:
                parser.raise_error(f"expected one of {', '.join(unseen)}")
            if defaults.get(name) is False:
                found[name] = True
                return
            parser.parse_punctuation("=")
            found[name] = parse_ints(parser) if defaults.get(name) == () else parse_size(parser)

        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_field)
        if missing := [name for name in names if name not in defaults | found]:
            parser.raise_error(f"{cls.name} needs {', '.join(missing)}")
        return cls.FIELDS(**found)

    def print_parameter(self, printer: Printer) -> None:
        fields = (
            name if x is True else f"{name} = {list(x) if isinstance(x, tuple) else x}"
            for name, x in self.data._asdict().items()
            if x != self.data._field_defaults.get(name)
        )
        printer.print_string(f"<{', '.join(fields)}>")

    def verify_ranges(self) -> None:
        """No number is below its default, or below 1 if it has none."""
        for name, x in self.data._asdict().items():
            least = self.data._field_defaults.get(name, 1)
            require(x >= least, f"{name} is {x}, but must be at least {least}")


def fields_of(name: str, _: type[FieldsT]) -> FieldsT:
    """Declares an accessor for the fields of an op's optional property, which must be present."""
    return cast(FieldsT, property(lambda op: op.properties[name].data))


def _attribute(name: str, fields: type[FieldsT]) -> type[FieldsAttr[FieldsT]]:
    members = {"name": f"tile.{name}", "FIELDS": fields}
    return irdl_attr_definition(type(f"{fields.__name__}Attr", (FieldsAttr,), members))


ContractAxesAttr = _attribute("axes", ContractAxes)
LoopScheduleAttr = _attribute("loop_schedule", LoopSchedule)
ContractScheduleAttr = _attribute("contract_schedule", ContractSchedule)
EpilogueScheduleAttr = _attribute("epilogue_schedule", EpilogueSchedule)
WinogradScheduleAttr = _attribute("winograd_schedule", WinogradSchedule)
AttentionScheduleAttr = _attribute("attention_schedule", AttentionSchedule)
