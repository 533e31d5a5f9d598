"""The base of the classes whose fields behave like those of a C++ struct."""

import copy
import dataclasses
import inspect
import typing
from functools import cache
from typing import Any, ClassVar

from ..arguments import convert, incompatible


@cache
def _field_types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


class Record:
    """A dataclass with a fixed set of typed fields. Assigning a value stores a copy of it.

    Dicts and other records can be edited in place. Lists and sets are read as copies.
    """

    ALIASES: ClassVar[dict[str, str]] = {}
    """Older names of fields."""

    def __setattr__(self, name: str, value: Any) -> None:
        name, kinds = self.ALIASES.get(name, name), _field_types(type(self))
        if name not in kinds:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        try:
            value = convert(value, kinds[name])
        except TypeError:
            raise incompatible(name, [inspect.formatannotation(kinds[name])], [value]) from None
        super().__setattr__(name, value if callable(value) else copy.deepcopy(value))

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(type(self).ALIASES.get(name, name))
        return value.copy() if isinstance(value, list | set) else value
