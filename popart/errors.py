"""PopART's exceptions, and the way that its messages print lists."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benday import BendayError

from .enums import RecoveryAction


def listed(values: Iterable[object]) -> str:
    return f"[{' '.join(map(str, values))}]"


class popart_exception(Exception):
    """A mistake in a model, an option or a call."""


class popart_internal_exception(popart_exception):
    pass


class popart_runtime_error(popart_exception):
    pass


class OutOfMemoryException(popart_exception):
    def getSummaryReport(self) -> str:
        return str(self)

    def getProfilePath(self) -> str:
        """Empty, since no profile is written."""
        return ""


class poplibs_exception(Exception):
    pass


class poplar_exception(Exception):
    pass


class poplar_runtime_error(poplar_exception):
    pass


class poplar_application_runtime_error(poplar_runtime_error):
    pass


class poplar_system_runtime_error(poplar_runtime_error):
    pass


class poplar_recoverable_runtime_error(poplar_system_runtime_error):
    recoveryAction = RecoveryAction.FULL_RESET


class poplar_unrecoverable_runtime_error(poplar_system_runtime_error):
    pass


class poplar_unknown_runtime_error(poplar_system_runtime_error):
    pass


@contextmanager
def translated() -> Iterator[None]:
    """Raise Benday's own errors as PopART's."""
    try:
        yield
    except BendayError as error:
        raise popart_exception(str(error)) from error
