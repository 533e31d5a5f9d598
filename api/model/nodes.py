"""Matches Python arguments to the inputs and attributes that an op has in a model's opset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from onnx import defs

from ...frontend.calls import schema_of
from ...support.arguments import as_array
from ...support.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType
from ...support.errors import InputError, UnsupportedError
from ...support.signature import DTYPES_BY_ONNX_NAME, Port

_VECTORS = ("axes", "K")
"""Inputs of rank 1 for which one number will do."""


@dataclass
class Named:
    """An argument that is a tensor of the model."""

    name: str


class Graph(Protocol):
    """Where nodes go: into a model, or into the program that is being compiled."""

    opset: int

    def port(self, name: str) -> Port: ...
    def add_constant(self, array: np.ndarray) -> str: ...
    def add_node(
        self,
        schema: defs.OpSchema,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        count: int,
    ) -> list[str]: ...


def add_op(
    editor: Graph,
    op_type: str,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    named: Callable[[Any], Any],
) -> list[str]:
    """Add a node, and name its outputs. What `named` does not make `Named` becomes a constant."""
    schema, inputs = _schema(op_type, editor.opset), list(map(named, arguments))
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        listed = list(map(named, inputs[0]))
        inputs = listed if any(isinstance(x, Named) for x in listed) else inputs
    keywords = {key: named(value) for key, value in keywords.items() if value is not None}
    count = keywords.pop("outputs", None) or _output_count(schema, inputs, keywords)
    inputs, attributes = _sort_arguments(schema, inputs, keywords)
    formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(inputs))]
    bound = {
        formal.type_str: dtype
        for formal, x in zip(formals, inputs, strict=True)
        if isinstance(x, Named) and (dtype := editor.port(x.name).dtype) is not None
    }
    names = []
    for formal, x in zip(formals, inputs, strict=True):
        if x is None or isinstance(x, Named):
            names.append(x.name if x else "")
            continue
        what = f'input "{formal.name}" of {op_type}'
        if formal.type_str not in bound:
            bound[formal.type_str] = _literal_type(formal, x, what)
        array = as_array(x, bound[formal.type_str], what)
        names.append(editor.add_constant(array.reshape(-1) if formal.name in _VECTORS else array))
    if "broadcast" in schema.attributes:  # Before opset 7, it had to be asked for.
        attributes.setdefault("broadcast", 1)
    return editor.add_node(schema, names, attributes, count)


def _schema(op_type: str, opset: int) -> defs.OpSchema:
    if schema := schema_of(op_type, opset):
        return schema
    first = next(v for v in range(1, defs.onnx_opset_version() + 1) if schema_of(op_type, v))
    raise UnsupportedError(
        f"{op_type} came with opset {first}, and the model has opset {opset}: "
        f"set model.opset = {first}"
    )


def _sort_arguments(
    schema: defs.OpSchema, inputs: list[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Many attributes became inputs, such as `axes`. Either spelling serves for every opset."""
    attributes = dict(keywords)
    surplus, inputs = inputs[schema.max_input :], inputs[: schema.max_input]
    later = [formal.name.lower() for formal in defs.get_schema(schema.name).inputs[len(inputs) :]]
    for position, x in enumerate(surplus):
        if x is None:
            continue
        if position >= len(later) or later[position] not in schema.attributes:
            raise InputError(f"{schema.name} takes at most {schema.max_input} inputs in this opset")
        attributes[later[position]] = x
    for position, formal in enumerate(schema.inputs):
        name = formal.name if formal.name in attributes else formal.name.lower()
        if name in attributes and name not in schema.attributes:
            inputs += [None] * (position + 1 - len(inputs))
            if inputs[position] is not None:
                raise InputError(f'{schema.name} got its input "{formal.name}" twice')
            inputs[position] = attributes.pop(name)
    for name, x in attributes.items():
        if isinstance(x, Named):
            raise InputError(f'{schema.name} has no input "{name}" in this opset to take a value')
    if schema.name == "Split" and "num_outputs" not in schema.attributes:
        attributes.pop("num_outputs", None)
    return inputs, attributes


def _output_count(schema: defs.OpSchema, inputs: list[Any], keywords: dict[str, Any]) -> int:
    if schema.name != "Split":
        return max(schema.min_output, 1)
    sizes = keywords.get("split", inputs[1] if len(inputs) > 1 else None)
    return keywords.get("num_outputs", 1) if sizes is None else np.size(sizes)


def _literal_type(formal: defs.OpSchema.FormalParameter, literal: Any, what: str) -> DType:
    """The literal's own type, with float32 for Python's floats, or the nearest that is allowed."""
    dtype = as_array(literal, None, what).dtype
    if dtype == FLOAT64 and not isinstance(literal, np.ndarray):
        dtype = FLOAT32
    allowed = [dtype for name, dtype in DTYPES_BY_ONNX_NAME.items() if name in formal.types]
    nearest = (FLOAT32, INT64) if dtype in FLOATS else (INT64, FLOAT32)
    return next((option for option in (dtype, *nearest, *allowed) if option in allowed), dtype)
