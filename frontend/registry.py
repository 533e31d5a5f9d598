"""The table of import rules.

A rule is a function over `Tensor`. The node's inputs are its positional arguments, with None for
an omitted one, and the node's attributes are its keywords: numbers, strings, lists of those, a
constant `Tensor`, or a `Subgraph`. A rule that declares the keyword `node` also gets the `Node`.
It returns a tensor, or a sequence with at least as many as the node has outputs.
"""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import onnx

from .files.protos import attribute
from .values.containers import Value

Function = Callable[..., Value | Sequence[Value]]
FunctionT = TypeVar("FunctionT", bound=Function)


@dataclass(frozen=True)
class Limits:
    """Which nodes a rule can import. The others are refused when a session is created."""

    choices: Mapping[str, Container[object]]
    """The values that some attributes may have."""
    inputs: int | None = None
    """No input may be given past so many."""

    def exceeded_by(self, node: onnx.NodeProto) -> str:
        for name, allowed in self.choices.items():
            is_bound = not any(a.name == name and a.ref_attr_name for a in node.attribute)
            if is_bound and (value := attribute(node, name)) is not None:
                if isinstance(value, list):
                    return f"the attribute {name}"
                if value not in allowed:
                    return f"{name}={value!r}"
        extra = [i for i, name in enumerate(node.input) if name and i >= (self.inputs or i + 1)]
        return f"input {extra[0]}" if extra else ""


NO_LIMITS = Limits({})


@dataclass(frozen=True)
class Rule:
    function: Function
    since: int = 1
    """The first opset that the rule is for. It holds until the next rule's."""
    widen: bool = True
    """Whether half inputs arrive as float32, and float32 outputs take their type."""
    effect: bool = False
    """Whether the node runs even if nothing reads its outputs."""
    containers: bool = False
    """Whether inputs may be sequences or empty optionals."""
    limits: Limits = NO_LIMITS

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


Rules = dict[tuple[str, str], list[Rule]]
"""By domain and op type, oldest first. The standard domain is ""."""

RULES: Rules = {}


def imports(
    *op_types: str,
    domain: str = "",
    since: int = 1,
    widen: bool = True,
    effect: bool = False,
    containers: bool = False,
    limits: Limits = NO_LIMITS,
    table: Rules = RULES,
) -> Callable[[FunctionT], FunctionT]:
    def register(function: FunctionT) -> FunctionT:
        for op_type in op_types:
            others = [rule for rule in table.get((domain, op_type), []) if rule.since != since]
            rules = [*others, Rule(function, since, widen, effect, containers, limits)]
            table[domain, op_type] = sorted(rules, key=lambda rule: rule.since)
        return function

    return register


def find_rule(domain: str, op_type: str, opset: int, table: Rules = RULES) -> Rule | None:
    rules = table.get((domain, op_type), [])
    return next((rule for rule in reversed(rules) if rule.since <= opset), None)


def register_folder(package: str) -> None:
    """Import every file of a package, which puts its rules in the table."""
    for file in pkgutil.iter_modules(sys.modules[package].__path__):
        importlib.import_module(f"{package}.{file.name}")
