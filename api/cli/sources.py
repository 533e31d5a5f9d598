"""The arrays that flags name: a file or folder of them, or NAME=FILE.npy."""

import os
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np

from ..fit.array_files import array_files, read_array, read_arrays


class ArraySource(NamedTuple):
    name: str | None
    """None if the arrays have names of their own."""
    path: str


def parse_source(text: str, names: Container[str] = ()) -> ArraySource:
    """Both a name and a path may hold "=", so the files that exist decide, and then `names`."""
    splits = [ArraySource(text[:i], text[i + 1 :]) for i, c in enumerate(text) if c == "="]
    whole = ArraySource(None, text)

    def likelihood(source: ArraySource) -> tuple[bool, ...]:
        is_known = source.name is not None and source.name in names
        is_named = source.name is not None
        return os.path.exists(source.path), is_known, is_named == text.endswith(".npy")

    return max([whole, *splits], key=likelihood)


def read_sources(texts: Iterable[str], names: Container[str] = ()) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, path in (parse_source(text, names) for text in texts):
        arrays |= read_arrays(path) if name is None else {name: read_array(path)}
    return arrays


def source_files(texts: Iterable[str]) -> list[str]:
    """The files that `read_sources` reads."""
    return [file for text in texts for file in array_files(parse_source(text).path)]
