"""Calls, and the ops that have an effect: assigning, printing and aborting."""

import json
from typing import Any

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant
from ...support.dtypes import FLOATS
from ...support.errors import ModelError
from ..node import Node, Subgraph
from .domain import imports


@imports("Call", widen=False)
def call(*inputs: Tensor, callee: Subgraph, num_outputs: int = 0) -> list[Tensor]:
    return callee(*inputs)


@imports("CopyVarUpdate", widen=False, effect=True)
def copy_to_weight(weight: Tensor, value: Tensor, *, node: Node) -> Tensor:
    if value.dtype != weight.dtype or value.size != weight.size:
        raise ModelError(f"a weight of {weight.info} cannot be set to {value.info}")
    updated = f.stop_gradient(value).reshape(weight.shape)
    node.assign(0, updated)
    return updated


@imports("PrintTensor", widen=False, effect=True)
def print_tensor(
    x: Tensor, *, node: Node, print_gradient: int = 1, title: str = "", **layout: Any
) -> Tensor:
    def show(name: str, tensor: Tensor) -> Tensor:
        f.report("print", json.dumps({"title": name, **layout}), tensor)
        return tensor

    show(title or node.proto.input[0], x)
    if not print_gradient or x.dtype not in FLOATS:
        return x
    name = f"{title}_gradient" if title else f"Gradient___{node.proto.input[0]}"
    return f.custom_gradient(x, [x], lambda dy: [show(name, dy)])


@imports("Abort", effect=True)
def abort(condition: Tensor | None = None) -> list[Tensor]:
    if condition is not None and condition.size != 1:
        raise ModelError(f"the condition must be a scalar, not {condition.info}")
    f.check(constant(False) if condition is None else condition.equals(0), "Abort Program")
    return []
