"""Arrays in NumPy's files."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..support.dtypes import BFLOAT16, FLOAT32
from ..support.errors import InputError, ResourceError
from ..support.files import FilePath, atomic_write

# What NumPy and zipfile raise when they parse a damaged file.
_DAMAGED = (ValueError, EOFError, RuntimeError, SyntaxError, OverflowError, TypeError)


@contextmanager
def _reading(path: FilePath, kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (*_DAMAGED, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise InputError(f"{path} is not a whole {kind} file of numbers: {error}") from None
    except MemoryError:
        raise ResourceError(f"there is not enough memory to read {path}") from None


def read_array(path: FilePath) -> np.ndarray:
    """An .npy file, mapped into memory."""
    with _reading(path, ".npy"):
        return np.lib.format.open_memmap(path, mode="r")


def read_arrays(path: FilePath) -> dict[str, np.ndarray]:
    """An .npz file, or a folder with an .npy file for each name."""
    if os.path.isdir(path):
        if not (files := sorted(Path(path).glob("*.npy"))):
            raise InputError(f"the folder {path} has no .npy files")
        return {file.stem: read_array(file) for file in files}
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
        }


def write_arrays(path: FilePath, arrays: Mapping[str, np.ndarray]) -> None:
    """An .npz file. It has no bfloat16, so that becomes float32."""
    # numpy.savez would take a tensor named "file" for its own argument.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, x in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, x.astype(FLOAT32) if x.dtype == BFLOAT16 else x)
