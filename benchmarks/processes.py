"""Calls a function in a fresh process, so that no engine inherits another's threads or heap.

Run as a script, this file is that process.
"""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Failed(Exception):
    """A measurement crashed, or its results were wrong."""


def fresh(
    function: str,
    *arguments: Any,
    environment: Mapping[str, str] | None = None,
    launcher: Sequence[str] = (),
    **keywords: Any,
) -> Any:
    """`function` is "module.name". Of several ranks, only one may return anything but None."""
    # Variables that pin OpenBLAS to an old processor would slow a peer that uses it.
    inherited = {key: x for key, x in os.environ.items() if not key.startswith("OPENBLAS_")}
    variables = {**inherited, "ORT_DISABLE_TELEMETRY": "1", **(environment or {})}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "call").write_bytes(pickle.dumps((function, arguments, keywords)))
        command = [*launcher, sys.executable, __file__, folder]
        process = subprocess.run(command, env=variables, capture_output=True, text=True)
        if process.returncode:
            last_lines = "\n".join(process.stderr.splitlines()[-12:])
            raise Failed(f"{function} ended with status {process.returncode}:\n{last_lines}")
        result = Path(folder, "result")
        return pickle.loads(result.read_bytes()) if result.exists() else None


def built(workload):
    """The workload, once its files exist."""
    if not workload.folder.exists():
        fresh("build.build", workload)
    return workload


@contextmanager
def empty_code_cache() -> Iterator[dict[str, str]]:
    """An environment in which Benday's first start is cold, and later ones are warm."""
    with tempfile.TemporaryDirectory() as folder:
        yield {"BENDAY_CACHE_DIR": folder}


def serve(folder: Path) -> None:
    function, arguments, keywords = pickle.loads((folder / "call").read_bytes())
    module, name = function.split(".")
    result = getattr(importlib.import_module(module), name)(*arguments, **keywords)
    if result is not None:
        (folder / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
