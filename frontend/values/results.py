"""Makes an output of any value. The runtime puts it together again from plain tensors."""

from ...dialects.step import output
from ...dialects.tensor import Tensor
from ...support.dtypes import INT64, NARROW, STRING
from ...support.executable import Assembly
from ...support.signature import element_name
from .containers import Maps, TensorSequence, Value
from .narrow import encoded
from .strings import StringTable


def return_value(name: str, value: Value, strings: StringTable) -> Assembly | None:
    match value:
        case Tensor() if value.dtype in NARROW:
            output(name, encoded(value, value.dtype))
            return Assembly(name, "codes", (name,), dtype=value.dtype)
        case Tensor() if value.dtype == STRING:
            output(name, value.cast(INT64))
            return Assembly(name, "strings", (name,), labels=tuple(strings.numbers))
        case Tensor():
            return output(name, value)
        case Maps():
            output(name, value.values)
            return Assembly(name, "maps", (name,), labels=tuple(value.keys))
        case TensorSequence():
            names = tuple(element_name(name, i) for i in range(len(value.stacks)))
            for own, stack in zip(names, value.stacks, strict=True):
                output(own, stack)
            return Assembly(name, "sequence", names)
        case _:
            return Assembly(name, "absent")
