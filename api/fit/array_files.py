"""Arrays in NumPy's files."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ...support.dtypes import BFLOAT16, FLOAT32
from ...support.errors import InputError, ResourceError
from ...support.files import FilePath, atomic_write

# What NumPy and zipfile raise when they parse a damaged file.
_DAMAGED = (ValueError, EOFError, RuntimeError, SyntaxError, OverflowError, TypeError)


@contextmanager
def _reading(path: FilePath, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (*_DAMAGED, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise InputError(f"{path} is not a whole {kind} file of numbers: {error}") from None
    except MemoryError:
        raise ResourceError(f"there is not enough memory to read {path}") from None


def read_array(path: FilePath) -> np.ndarray:
    """An .npy file, mapped into memory."""
    with _reading(path, ".npy"), open(path, "rb") as file:
        objects = _unread_objects(file)
        return npy.open_memmap(path, mode="r") if objects is None else objects


def array_files(path: FilePath) -> list[str]:
    """The .npy files in a folder, or else the file itself."""
    if not os.path.isdir(path):
        return [os.fspath(path)]
    return sorted(str(file) for file in Path(path).iterdir() if _is_array(file.name))


def _is_array(name: str) -> bool:
    """macOS keeps a file's attributes in another beside it, whose name starts with "._"."""
    return name.endswith(".npy") and not os.path.basename(name).startswith("._")


def read_arrays(path: FilePath) -> dict[str, np.ndarray]:
    """An .npz file, or else an .npy file or a folder of them, each under the name of its file."""
    with _reading(path, ".npz"):
        if os.path.isdir(path) or _is_npy(path):
            if not (files := array_files(path)):
                raise InputError(f"the folder {path} has no .npy files")
            return {Path(file).stem: read_array(file) for file in files}
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): _read_member(archive, name)
                for name in filter(_is_array, archive.namelist())
            }


def _is_npy(path: FilePath) -> bool:
    with open(path, "rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    objects = _unread_objects(archive.open(name))
    return npy.read_array(archive.open(name)) if objects is None else objects


def _unread_objects(file: IO[bytes]) -> np.ndarray | None:
    """Nones in place of an array of Python objects, which could run code if they were unpickled.

    Such an array, of file names say, is then an error only if the model needs it.
    """
    is_short = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
    return np.broadcast_to(np.array(None), shape) if dtype.hasobject else None


def write_array(path: FilePath, array: np.ndarray) -> None:
    """An .npy file."""
    with atomic_write(path) as file:
        _write(file, array)


def write_arrays(path: FilePath, arrays: Mapping[str, np.ndarray]) -> None:
    """An .npz file."""
    # numpy.savez would take a tensor named "file" for its own argument.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write(member, array)


def _write(file: IO[bytes], x: np.ndarray) -> None:
    """The format has no bfloat16, so that becomes float32."""
    npy.write_array(file, x.astype(FLOAT32) if x.dtype == BFLOAT16 else x)
