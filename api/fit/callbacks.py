"""The user's own code, which `fit` calls as it goes. The hooks have Keras's names."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...support.errors import InputError
from .history import Record

STEP = "on_train_batch_end"
HOOKS = "on_train_begin", "on_epoch_begin", STEP, "on_epoch_end", "on_train_end"


def _has_hooks(callback: object) -> bool:
    return any(hasattr(callback, hook) for hook in HOOKS)


class Callbacks:
    """Each is an object with some of the hooks, or a function of each step's logs."""

    def __init__(self, callbacks: Iterable[Any] | Any) -> None:
        self._callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for x in self._callbacks:
            if isinstance(x, type) or not (callable(x) or _has_hooks(x)):
                raise InputError(
                    f"callbacks has {x!r}, which is no function, nor an object with any of "
                    f"{', '.join(HOOKS)}"
                )
        self.watch_steps = any(hasattr(x, STEP) or not _has_hooks(x) for x in self._callbacks)
        self.have_stopped = False
        """Whether any has returned True."""

    def tell(self, hook: str, *number: int, logs: Record) -> None:
        for callback in self._callbacks:
            if hasattr(callback, hook):
                self._heed(getattr(callback, hook)(*number, dict(logs)))
            elif hook == STEP and not _has_hooks(callback):
                self._heed(callback(dict(logs)))

    def _heed(self, answer: object) -> None:
        self.have_stopped |= answer is True or answer is np.True_
