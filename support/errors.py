"""The errors that a user can cause. Anything else that escapes is a fault in Benday."""

from collections.abc import Collection, Iterable

NOT_FINITE = "is not finite"
"""Is part of the message of each check for NaN and infinity."""
_NAMES_SHOWN = 20


class BendayError(Exception):
    """The base of every error that Benday raises on purpose."""


class ModelError(BendayError):
    """A model or checkpoint is missing, malformed or inconsistent."""


class UnsupportedError(BendayError):
    """A valid model needs something that Benday does not implement."""


class InputError(BendayError, ValueError):
    """A feed, option or argument is wrong."""


class ResourceError(BendayError):
    """Memory, disk space or threads ran out, or a file could not be written."""


def quoted(names: Iterable[str]) -> str:
    listed = [f'"{name}"' for name in names]
    more = len(listed) - _NAMES_SHOWN
    return (", ".join(listed[:_NAMES_SHOWN]) or "none") + f" and {more} more" * (more > 0)


def unknown_name(kind: str, name: object, valid: Collection[str]) -> str:
    """The message for a name that is not among the `valid` ones."""
    import difflib

    close = difflib.get_close_matches(str(name), list(valid), n=1)
    hint = f' (did you mean "{close[0]}"?)' if close else ""
    return f'the model has no {kind} "{name}"{hint}; its {kind}s are {quoted(valid)}'


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
