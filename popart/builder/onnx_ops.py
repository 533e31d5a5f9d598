"""The `aiOnnx` methods of `Builder`, generated from ONNX's own schemas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from inspect import Parameter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from onnx import defs, helper

from ..arguments import generated_method, parameter
from ..config.debug import Named
from ..errors import popart_exception
from ..tensorinfo import array_data_type, data_type_named, to_onnx
from .annotations import Annotations
from .core import BuilderCore

_Kind = defs.OpSchema.AttrType
_PYTHON_TYPES: dict[Any, Any] = {
    _Kind.INT: int,
    _Kind.FLOAT: float,
    _Kind.STRING: str,
    _Kind.INTS: Sequence[int],
    _Kind.FLOATS: Sequence[float],
    _Kind.STRINGS: Sequence[str],
    _Kind.TENSOR: np.ndarray,
    _Kind.GRAPH: Annotations,  # the base of Builder
}
_PYTHON_KEYWORDS = ("And", "Or", "Not", "Xor", "If")


class AiOnnx:
    """The ops of one opset. Each is a method, named for it in lower case."""

    version: ClassVar[int]

    def __init__(self, core: BuilderCore) -> None:
        self._core = core

    def __repr__(self) -> str:
        return type(self).__name__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


@cache
def schemas(version: int) -> dict[str, defs.OpSchema]:
    """Each standard op as an opset has it, deprecated ones included."""
    history = sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version)
    return {s.name: s for s in history if not s.domain and s.since_version <= version}


@cache
def opset_class(version: int) -> type[AiOnnx]:
    methods = [_method(schema) for schema in schemas(version).values()]
    members = {method.__name__: method for method in methods}
    return type(f"AiOnnx{version}", (AiOnnx,), {"version": version, **members})


def _attribute_parameter(schema: defs.OpSchema, attribute: defs.OpSchema.Attribute) -> Parameter:
    name, kind = attribute.name, _PYTHON_TYPES[attribute.type]
    if (schema.name, name) == ("Cast", "to"):
        return parameter(name, str)
    if attribute.required or kind is np.ndarray:
        return parameter(name, kind)
    if schema.name.startswith("Reduce") and name == "axes":
        return parameter(name, kind | None, None)
    if kind not in (int, float, str):
        return parameter(name, kind, [])
    if not attribute.default_value.name:
        return parameter(name, str, "") if kind is str else parameter(name, kind | None, None)
    default = helper.get_attribute_value(attribute.default_value)
    return parameter(name, kind, default.decode() if kind is str else round(default, 5))


def _attribute_parameters(schema: defs.OpSchema) -> list[Parameter]:
    if schema.name == "Constant":
        sparse = [parameter("is_value_sparse", bool, False)] * (schema.since_version >= 11)
        return [parameter("value", np.ndarray), *sparse]
    parameters = [
        _attribute_parameter(schema, attribute)
        for name, attribute in sorted(schema.attributes.items())
        if name not in ("auto_pad", "num_outputs") and attribute.type in _PYTHON_TYPES
    ]
    return sorted(parameters, key=lambda formal: formal.default is not Parameter.empty)


def _stored(formal: Parameter, value: Any) -> Any:
    """The attribute that an argument becomes, or None if it is left out."""
    if formal.name == "is_value_sparse":
        if value:
            raise popart_exception("Attributes of type `sparse_tensor' are not supported.")
        return None
    if formal.name == "to":
        return to_onnx(data_type_named(value))
    if isinstance(value, Annotations):
        return value.core
    if isinstance(value, np.ndarray):
        array_data_type(value.dtype)
        return value
    return None if formal.annotation is not int and value == formal.default else value


def _method(schema: defs.OpSchema) -> Callable[..., Any]:
    attributes = _attribute_parameters(schema)
    context = "name" if schema.name == "If" else "debugContext"
    parameters = [
        *[parameter("args", Sequence[str])] * (schema.max_input > 0),
        *[parameter("num_outputs", int)] * (schema.min_output != schema.max_output),
        *attributes,
        parameter(context, Named, ""),
    ]
    optional = defs.OpSchema.FormalParameterOption.Optional
    skippable = [
        index
        for index, input in enumerate(schema.inputs)
        if input.option == optional or (schema.name, index) == ("Resize", 2)
    ]

    def add(self: AiOnnx, given: dict[str, Any]) -> str | list[str]:
        stored = {p.name: _stored(p, given[p.name]) for p in attributes}
        if "num_outputs" in schema.attributes and len(given["args"]) == 1:
            stored["num_outputs"] = given["num_outputs"]  # Split-18 wants it without sizes
        ids = self._core.add_node(
            schema.name,
            given.get("args", []),
            stored,
            given[context],
            domain="",
            version=self.version,
            outputs=given.get("num_outputs", schema.min_output),
            input_counts=range(schema.min_input, schema.max_input + 1),
            output_counts=range(schema.min_output, schema.max_output + 1),
            optional=skippable,
        )
        return ids[0] if schema.max_output == 1 else ids

    name = "logical_" * (schema.name in _PYTHON_KEYWORDS) + schema.name.lower()
    doc = f"Add ONNX's {schema.name}-{schema.since_version} to the model."
    return generated_method(name, doc, parameters, add)
