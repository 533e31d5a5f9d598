"""Writing files so that they are either whole or as they were, with PopART's errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from benday.support.errors import ResourceError
from benday.support.files import atomic_write

from ..errors import popart_exception

FilePath = str | os.PathLike


@contextmanager
def writing(path: FilePath) -> Iterator[BinaryIO]:
    try:
        with atomic_write(path) as file:
            yield file
    except ResourceError as error:
        cause = str(error).removeprefix(f"cannot write {os.fspath(path)}: ")
        raise popart_exception(f"Failed to open file {path}: {cause}") from None


def write_file(path: FilePath, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def make_folder_for(path: FilePath) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise popart_exception(f"Failed to open file {path}: {error.strerror}") from None
