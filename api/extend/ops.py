"""Ops of one's own, written as functions over `Tensor`."""

import functools
from collections.abc import Callable
from typing import Any

from ...dialects import scope
from ...dialects.tensor import Tensor
from ...frontend import importer as _  # noqa: F401  (the standard rules go first, to be replaced)
from ...frontend.registry import FunctionT, imports
from ...support.errors import InputError
from ..compile.cache import custom_ops

__all__ = ["Tensor", "register_op"]


def register_op(op_type: str, *, domain: str, since: int = 1) -> Callable[[FunctionT], FunctionT]:
    """Define the nodes of `op_type`, from version `since` of `domain` until a later definition.

    The function takes the node's inputs as positional tensors, with None for an omitted one, and
    its attributes as keywords. It returns a tensor or a sequence of them. It is called while a
    model is compiled; the gradient and the kernels follow from what it builds.
    """
    if not (isinstance(op_type, str) and op_type and isinstance(domain, str)):
        raise InputError(f"an op's type and domain are strings, not {op_type!r} and {domain!r}")
    if not isinstance(since, int) or since < 1:
        raise InputError(f"since is a version of the domain, from 1 up, not {since!r}")
    domain = "" if domain == "ai.onnx" else domain

    def register(function: FunctionT) -> FunctionT:
        if not callable(function):
            raise InputError(f"{op_type} must be defined by a function, not {function!r}")
        custom_ops.append((domain, op_type))

        @imports(op_type, domain=domain, since=since)
        @functools.wraps(function)
        def rule(*inputs: Any, **attributes: Any) -> Any:
            with scope.changed(promotes=True):
                return function(*inputs, **attributes)

        return function

    return register
