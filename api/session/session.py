"""The methods that inference and training sessions share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from ...support.dtypes import infos_of
from ...support.signature import Port
from ..compile.opened_model import ModelMetadata
from .runner import Runner

if TYPE_CHECKING:
    from ..profile.profile import Profile


class Session:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def get_inputs(self) -> list[Port]:
        """The inputs that must be fed, each with a `name`, `type` and `shape`."""
        feeds = self._runner.feeds
        return _copies(feeds.ports[name] for name in feeds.required)

    def get_outputs(self) -> list[Port]:
        return _copies(self._runner.base.model.inferred_outputs)

    def get_overridable_initializers(self) -> list[Port]:
        """The inputs that have a default."""
        feeds = self._runner.feeds
        return _copies(x for x in feeds.ports.values() if x.name not in feeds.required)

    def get_modelmeta(self) -> ModelMetadata:
        return deepcopy(self._runner.base.model.metadata)

    def profile(self, feed: Mapping[str, Any], *, runs: int = 9) -> Profile:
        """Time each kernel of a run."""
        from ..profile.profiler import profile

        arrays = self._runner.feeds.convert(feed)
        return profile(self._runner.engine, self._runner.fetching(infos_of(arrays)), arrays, runs)

    def close(self) -> None:
        """Free the threads, code and memory now, rather than when the session is dropped."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _copies(ports: Iterable[Port]) -> list[Port]:
    """Callers fill in the symbolic sizes of a shape in place."""
    return [replace(x, shape=x.shape and list(x.shape)) for x in ports]
