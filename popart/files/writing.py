"""Writing files so that they are either whole or as they were, with PopART's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benday import ResourceError
from benday.api.extend.models import FilePath, atomic_write

from ..errors import popart_exception


@contextmanager
def write_errors() -> Iterator[None]:
    try:
        yield
    except ResourceError as error:
        problem = str(error).removeprefix("cannot write ")
        raise popart_exception(f"Failed to open file {problem}") from None


def write_file(path: FilePath, data: bytes) -> None:
    with write_errors(), atomic_write(path) as file:
        file.write(data)


def make_folder_for(path: FilePath) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise popart_exception(f"Failed to open file {path}: {error.strerror}") from None
