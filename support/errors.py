"""The errors that a user can cause. Anything else that escapes is a fault in Benday."""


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
