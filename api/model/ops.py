"""The standard ONNX ops by name, for any value or tensor: `ops.Softmax(x, axis=-1)`.

Inputs are positional or keywords, with None for an omitted one; numbers and arrays become
constants. Attributes are keywords. `outputs=n` asks for optional outputs, and several outputs
come as a tuple. If no argument is a value, `model=` says which model the node is for.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from onnx import defs as _defs

from . import values as _values
from .model import Model as _Model
from .model import values_of as _values_of


def __getattr__(op_type: str) -> _Callable[..., _Any]:
    if not _defs.has(op_type):
        close = (f': did you mean "{n}"?' for n in __dir__() if n.lower() == op_type.lower())
        raise AttributeError(f'ONNX has no op "{op_type}"{next(close, "")}')

    def op(*inputs: _Any, model: _Model | None = None, **keywords: _Any) -> _Any:
        listed = (x for group in inputs if isinstance(group, list | tuple) for x in group)
        arguments = [*inputs, *keywords.values(), *listed]
        if owner := _values_of(model) if model else _values.owner_of(arguments):
            return owner.apply(op_type, *inputs, **keywords)
        from . import tensor_ops  # Editing a model needs no compiler.

        tensor_ops.require_tensor(op_type, arguments)
        return tensor_ops.apply(op_type, inputs, keywords)

    op.__name__ = op.__qualname__ = op_type
    op.__doc__ = _defs.get_schema(op_type).doc
    return op


def __dir__() -> list[str]:
    return sorted(schema.name for schema in _defs.get_all_schemas() if not schema.domain)
