"""Finds a program's code: in the cache on disk, or else by compiling it."""

from ...support.errors import ResourceError
from ...support.executable import Executable
from . import cache
from .spec import ProgramSpec


def compile(spec: ProgramSpec, *, cached: bool = True) -> Executable:
    """With `cached`, the code is looked for on disk first, and kept there."""
    key = cache.key_of(spec) if cached else None
    if (executable := cache.recall(key)) is None:
        from .compilation import Compilation, collected_afterwards

        spec.results.reads(spec.model.network)
        try:
            with collected_afterwards():
                executable = Compilation(spec).executable()
        except MemoryError:
            label = spec.model.label
            raise ResourceError(f"{label}: there is not enough memory to compile it") from None
        cache.remember(key, executable)
    return executable
