"""A training session's weights, as a mapping."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..frontend.parameters import Parameters, Tie
from ..support.errors import InputError
from .feeds import as_array, unknown_name


class UnknownWeight(InputError, KeyError):
    __str__ = InputError.__str__


class Weights(Mapping[str, np.ndarray]):
    """Reading gives a read-only copy. The next call sees an assignment.

    Under the file's name a weight has the file's layout, and under PyTorch's it has PyTorch's.
    """

    def __init__(
        self,
        parameters: Parameters,
        read: Callable[[str], np.ndarray],
        write: Callable[[str, np.ndarray], None],
    ) -> None:
        self._names, self._matrices = parameters.aliases, parameters.matrices
        self._read, self._write = read, write

    def _stored(self, name: str) -> Tie:
        if name not in self:
            raise UnknownWeight(unknown_name("weight", name, self._names))
        return self._matrices.get(name) or Tie(name)

    def __getitem__(self, name: str) -> np.ndarray:
        tie = self._stored(name)
        copy = self._read(tie.source)
        copy.flags.writeable = False
        return copy.T if tie.is_transposed else copy

    def __setitem__(self, name: str, value: Any) -> None:
        old = self[name]
        new = as_array(value, old.dtype, f'the weight "{name}"')
        if new.shape != old.shape:
            raise InputError(
                f'the weight "{name}" has the shape {list(old.shape)}, not {list(new.shape)}'
            )
        tie = self._stored(name)
        self._write(tie.source, new.T if tie.is_transposed else new)

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self._matrices

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
