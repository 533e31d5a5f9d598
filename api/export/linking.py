"""Makes a shared library of an object, with the system's C compiler."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ...support.errors import ResourceError


def c_compiler() -> list[str]:
    command = os.environ.get("CC", "").split() or ["cc"]
    if not shutil.which(command[0]):
        raise ResourceError(
            f'a shared library needs a C compiler to link it, and there is no "{command[0]}": '
            "install one, name one in CC, or leave out --shared and take the object file"
        )
    return command


def shared_library(code: bytes, name: str) -> bytes:
    """`name` is the file's."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "model.o")).write_bytes(code)
        flags = ["-shared", f"-Wl,-soname,{name}", "-lm", "-pthread"]
        command = [*c_compiler(), os.fspath(source), "-o", os.path.join(folder, name), *flags]
        linked = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if linked.returncode:
            raise ResourceError(
                f"{command[0]} could not link {name}; for another architecture, name its compiler "
                f"in CC. It says: {linked.stderr.strip():.300}"
            )
        return Path(folder, name).read_bytes()
