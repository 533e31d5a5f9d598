"""Finds a program's code: in the cache on disk, or else by compiling it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...runtime.cache import Folder
from ...support.assumptions import Example
from ...support.errors import ResourceError
from ...support.executable import Conditions, Executable
from . import cache
from .spec import ProgramSpec

if TYPE_CHECKING:
    from .compilation import Compilation


MOST_VARIANTS = 64
"""So many programs of one spec can be found on disk."""


def compile(
    spec: ProgramSpec,
    example: Example | None = None,
    *,
    cached: bool = True,
    folder: Folder | None = None,
    begun: Compilation | None = None,
) -> Executable:
    """A program whose guards the example passes. With `cached`, it is looked for on disk first.

    `folder` replaces the cache's usual one. `begun` is a compilation of this spec to go on with.
    """
    key, sizes = cache.key_of(spec) if cached else None, (example or Example()).sizes
    if (first := cache.recall(key, folder)) and first.conditions.admit(sizes):
        return first
    # Most specs have one program. Any others are listed by their conditions.
    variant = lambda name: key and cache.key_of(key, name)
    others: list[Conditions] = (first and cache.recall(variant("others"), folder)) or []
    for conditions in others:
        if conditions.admit(sizes) and (found := cache.recall(variant(conditions), folder)):
            return found
    executable = _compiled(spec, example, begun)
    if first and first.conditions.is_whole:
        cache.remember(variant(executable.conditions), executable, folder)
        cache.remember(variant("others"), [executable.conditions, *others][:MOST_VARIANTS], folder)
    else:
        cache.remember(key, executable, folder)
    return executable


def _compiled(spec: ProgramSpec, example: Example | None, begun: Compilation | None) -> Executable:
    from .compilation import Compilation, collected_afterwards

    spec.results.reads(spec.model.network)
    try:
        with collected_afterwards():
            return (begun or Compilation(spec, example)).executable()
    except MemoryError:
        raise ResourceError(
            f"{spec.model.label}: there is not enough memory to compile it"
        ) from None
