"""The signals that ask a process to stop, as exceptions that let it save its work first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], Any] | int
_TERMINATING = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
"""Docker, Kubernetes and Slurm send the first, as Open MPI does for Ctrl-C."""


def _exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def _exit(number: int, frame: FrameType | None) -> None:
    raise _exception(number)


_RAISING = {signal.SIGINT: signal.default_int_handler, **dict.fromkeys(_TERMINATING, _exit)}


@contextmanager
def _replacing(usual: dict[signal.Signals, Any], handler: Handler) -> Iterator[None]:
    """A handler that the program set itself stays."""
    is_main = threading.current_thread() is threading.main_thread()
    replaced = {n: old for n, old in usual.items() if is_main and signal.getsignal(n) is old}
    try:
        for number in replaced:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in replaced.items():
            signal.signal(number, old)


def exiting_on_termination() -> AbstractContextManager[None]:
    """Within this, a signal that would end the process at once raises `SystemExit`."""
    return _replacing(dict.fromkeys(_TERMINATING, signal.SIG_DFL), _exit)


def deferring(pending: list[BaseException]) -> AbstractContextManager[None]:
    """Within this, what a signal would raise is added to a list."""
    return _replacing(_RAISING, lambda number, _: pending.append(_exception(number)))
