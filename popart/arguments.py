"""Checks and converts arguments by their annotations, as PopART's C++ bindings do."""

import inspect
import operator
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def convert(value: Any, kind: Any) -> Any:
    """`value` as the annotated type, with containers copied. Raises TypeError if it is not one."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    text = isinstance(value, str | bytes)
    if kind is Any:
        return value
    if origin in (types.UnionType, typing.Union):
        return _convert_to_either(value, parts)
    if origin in (list, Sequence, set):
        if not text and not isinstance(value, Mapping) and hasattr(value, "__len__"):
            return (set if origin is set else list)(convert(item, parts[0]) for item in value)
    elif origin is dict:
        if isinstance(value, Mapping):
            return {convert(k, parts[0]): convert(v, parts[1]) for k, v in value.items()}
    elif kind in (bool, int, float):
        number = (
            value.item()
            if isinstance(value, np.ndarray | np.generic) and value.size == 1
            else value
        )
        if kind is int:
            return int(operator.index(number))
        if not text and (hasattr(number, "__float__") or hasattr(number, "__index__")):
            return kind(number)
    elif kind is np.ndarray and isinstance(value, np.generic):
        return np.asarray(value)
    elif isinstance(value, origin or kind):
        return str(value) if kind is str else value
    raise TypeError(kind)


def _convert_to_either(value: Any, kinds: Sequence[Any]) -> Any:
    for kind in kinds:
        with suppress(TypeError):
            return convert(value, kind)
    raise TypeError(kinds)


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, eval_str=True)


def incompatible(name: str, forms: Sequence[object], given: Sequence[object]) -> TypeError:
    what = "constructor" if name == "__init__" else "function"
    listed = "".join(f"    {number}. {form}\n" for number, form in enumerate(forms, 1))
    return TypeError(
        f"{name}(): incompatible {what} arguments. The following argument types are supported:\n"
        f"{listed}\nInvoked with: {', '.join(map(repr, given))}"
    )


def dispatch(
    name: str, forms: Sequence[Callable[..., Any]], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call the first of several forms of a function that the arguments fit."""
    for form in forms:
        signature = _signature(form)
        try:
            call = signature.bind(*args, **kwargs)
            for key, value in call.arguments.items():
                if (kind := signature.parameters[key].annotation) is not inspect.Parameter.empty:
                    call.arguments[key] = convert(value, kind)
        except TypeError:
            continue
        return form(*call.args, **call.kwargs)
    given = args[1:] if name == "__init__" else args  # an unfinished object cannot be printed
    raise incompatible(name, list(map(_signature, forms)), [*given, *kwargs.values()])


def checked(function: FunctionT) -> FunctionT:
    """Make a function take only what its annotations allow."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return dispatch(function.__name__, [function], args, kwargs)

    return cast(FunctionT, call)


def parameter(name: str, kind: Any = inspect.Parameter.empty, *default: Any) -> inspect.Parameter:
    """A parameter of a generated method, with a default if one is given."""
    required = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
    return required.replace(default=default[0]) if default else required


def generated_method(
    name: str, doc: str, parameters: Sequence[inspect.Parameter], body: Callable[..., Any]
) -> Callable[..., Any]:
    """A checked method that calls `body` with its object and a dict of all its arguments."""
    signature = inspect.Signature([parameter("self"), *parameters])

    def method(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        return body(args[0], call.arguments)

    method.__name__, method.__doc__ = name, doc
    vars(method)["__signature__"] = signature
    return checked(method)
