"""A training session's weights, as a mapping."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..support.errors import InputError
from .feeds import as_array, unknown_name


class UnknownWeight(InputError, KeyError):
    __str__ = InputError.__str__


class Weights(Mapping[str, np.ndarray]):
    """Reading gives a read-only copy in the file's layout. The next call sees an assignment."""

    def __init__(
        self,
        names: list[str],
        read: Callable[[str], np.ndarray],
        write: Callable[[str, np.ndarray], None],
    ) -> None:
        self._names, self._read, self._write = dict.fromkeys(names), read, write

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise UnknownWeight(unknown_name("weight", name, self._names))
        copy = self._read(name)
        copy.flags.writeable = False
        return copy

    def __setitem__(self, name: str, value: Any) -> None:
        old = self[name]
        new = as_array(value, old.dtype, f'the weight "{name}"')
        if new.shape != old.shape:
            raise InputError(
                f'the weight "{name}" has the shape {list(old.shape)}, not {list(new.shape)}'
            )
        self._write(name, new)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
