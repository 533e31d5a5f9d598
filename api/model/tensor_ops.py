"""`benday.ops` on the tensors of a program that is being compiled, as in a loss of one's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import defs, helper

from ...dialects import scope
from ...dialects.attributes import Provenance
from ...dialects.tensor import Tensor, constant
from ...frontend.editing import attribute_for
from ...support.errors import InputError
from ...support.signature import Port
from .nodes import Named, add_op


class _Program:
    """Imports each node at once, as one of the newest opset."""

    def __init__(self) -> None:
        self.opset = defs.onnx_opset_version()
        self.tensors: dict[str, Tensor] = {}

    def name_of(self, x: Tensor) -> str:
        self.tensors[name := f"t{len(self.tensors)}"] = x
        return name

    def port(self, name: str) -> Port:
        return Port(name, self.tensors[name].dtype, None)

    def add_constant(self, array: np.ndarray) -> str:
        return self.name_of(constant(array))

    def add_node(
        self,
        schema: defs.OpSchema,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        count: int,
    ) -> list[str]:
        current = scope.current()
        assert current.apply_node is not None
        outputs, name = [f"y{i}" for i in range(count)], Provenance.at(current.location).node
        node = helper.make_node(schema.name, inputs, outputs, name)
        node.attribute.extend(attribute_for(schema, *item) for item in attributes.items())
        with scope.changed(promotes=False):
            return list(map(self.name_of, current.apply_node(node, self.opset, self.tensors)))


def apply(op_type: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    program = _Program()
    named = lambda x: Named(program.name_of(x)) if isinstance(x, Tensor) else x
    results = [program.tensors[y] for y in add_op(program, op_type, inputs, keywords, named)]
    return results[0] if len(results) == 1 else tuple(results)


def require_tensor(op_type: str, arguments: Sequence[Any]) -> None:
    if not any(isinstance(x, Tensor) for x in arguments):
        raise InputError(f"{op_type} needs a value of a Model as an input, or model=")
