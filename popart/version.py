"""The version of PopART whose API this package has."""

import hashlib
from functools import cache
from pathlib import Path

import benday


def versionNumber() -> tuple[int, int, int]:
    return (3, 4, 0)


def packageHash() -> str:
    return f"benday.{benday.__version__}"


def versionString() -> str:
    return f"{'.'.join(map(str, versionNumber()))}+{packageHash()}"


@cache
def source_hash() -> str:
    """Changes with this package's code, which decides what is compiled as much as Benday's does."""
    sources = map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()
