"""Finds a program's code: in the cache on disk, or else by compiling it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...runtime.cache import Folder
from ...support.errors import ResourceError
from ...support.executable import Executable
from . import cache
from .spec import ProgramSpec

if TYPE_CHECKING:
    from .compilation import Compilation


def compile(
    spec: ProgramSpec,
    *,
    cached: bool = True,
    folder: Folder | None = None,
    begun: Compilation | None = None,
) -> Executable:
    """With `cached`, the code is looked for on disk first, and kept there.

    `folder` replaces the cache's usual one. `begun` is a compilation of this spec to go on with.
    """
    key = cache.key_of(spec) if cached else None
    if (executable := cache.recall(key, folder)) is None:
        from .compilation import Compilation, collected_afterwards

        spec.results.reads(spec.model.network)
        try:
            with collected_afterwards():
                executable = (begun or Compilation(spec)).executable()
        except MemoryError:
            label = spec.model.label
            raise ResourceError(f"{label}: there is not enough memory to compile it") from None
        cache.remember(key, executable, folder)
    return executable
