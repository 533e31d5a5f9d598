"""How an import rule is wrapped, to give it other inputs, attributes or results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..dialects.tensor import Tensor
from .node import Node
from .registry import Rule, find_rule


@dataclass(frozen=True)
class Call:
    """A rule, about to be applied to a node."""

    rule: Rule
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    node: Node

    def __call__(self, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        """Apply it, to other inputs if any are given."""
        own = {"node": self.node} if "node" in self.rule.signature.parameters else {}
        keywords = own | self.attributes | attributes
        result: Any = self.rule.function(*inputs or self.inputs, **keywords)
        return [result] if isinstance(result, Tensor) else list(result)

    def instead(self, op_type: str, opset: int, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """Apply the rule of another standard op, to just these inputs and attributes."""
        rule = find_rule("", op_type, opset)
        assert rule is not None
        return Call(rule, inputs, attributes, self.node)()


Change = Callable[[Call], Sequence[Tensor]]


def changed(rule: Rule, change: Change, **fields: Any) -> Rule:
    """A rule that hands each node to `change`. `fields` replace those of the `Rule`."""

    def function(*inputs: Tensor | None, node: Node, **attributes: Any) -> Sequence[Tensor]:
        return change(Call(rule, inputs, attributes, node))

    return replace(rule, function=function, **fields)
