"""Lists the ops that a session can run, from the table of import rules."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

from benday.api.extend.rules import RULES

from ..config.optimizers import SGD, Adam, Adaptive
from ..enums import DataType
from ..files.models import GRAPHCORE
from .onnx_ops import schemas

_OPSETS = range(1, 12)
_OPTIMIZERS = SGD.FAMILY, Adam.FAMILY, Adaptive.FAMILY


@dataclass(frozen=True, order=True)
class OperatorIdentifier:
    domain: str
    type: str
    version: int

    def __str__(self) -> str:
        return f"{self.domain}.{self.type}:{self.version}"


@dataclass(frozen=True)
class OpOperand:
    name: str
    supportedTensors: list[DataType]
    """The element types that the op's schema names. Empty for an op without a schema."""


@dataclass(frozen=True)
class OpAttribute:
    supportedValuesRegex: str = ".*"


@dataclass(frozen=True)
class OpDefinition:
    inputs: list[OpOperand]
    outputs: list[OpOperand]
    attributes: dict[str, OpAttribute]


def _is_supported(name: str, opset: int) -> bool:
    """A PopART session has no sequences."""
    is_imported = any(rule.since <= opset for rule in RULES.get(("", name), []))
    return is_imported and (name == "ReverseSequence" or "Sequence" not in name)


def _standard(opset: int, *, supported: bool) -> dict[OperatorIdentifier, Any]:
    return {
        OperatorIdentifier("ai.onnx", name, schema.since_version): schema
        for name, schema in schemas(opset).items()
        if _is_supported(name, opset) == supported
    }


def _from_schema(schema: Any) -> OpDefinition:
    def operand(formal: Any) -> OpOperand:
        types = [member for member in DataType if f"tensor({member.name.lower()})" in formal.types]
        return OpOperand(formal.name, types)

    inputs, outputs = ([operand(f) for f in side] for side in (schema.inputs, schema.outputs))
    return OpDefinition(inputs, outputs, dict.fromkeys(schema.attributes, OpAttribute()))


def _from_rule(rule: Callable[..., Any]) -> OpDefinition:
    parameters = [p for p in signature(rule).parameters.values() if p.name != "node"]
    inputs = [OpOperand(p.name, []) for p in parameters if p.kind < Parameter.KEYWORD_ONLY]
    attributes = {p.name: OpAttribute() for p in parameters if p.kind is Parameter.KEYWORD_ONLY}
    return OpDefinition(inputs, [OpOperand("output", [])], attributes)


def getSupportedOperationsDefinition(
    includeInternal: bool = False,
) -> dict[OperatorIdentifier, OpDefinition]:
    """The internal ops are those that `_serializeIr` names, and no model may hold them."""
    definitions = {
        identifier: _from_schema(schema)
        for opset in _OPSETS
        for identifier, schema in _standard(opset, supported=True).items()
    }
    for (domain, name), rules in RULES.items():
        if domain == GRAPHCORE:
            definitions[OperatorIdentifier(domain, name, 1)] = _from_rule(rules[-1].function)
    if includeInternal:
        names = [f"{x.type}Grad" for x in definitions] + [f"{x}VarUpdate" for x in _OPTIMIZERS]
        internal = (OperatorIdentifier(GRAPHCORE, name, 1) for name in names)
        definitions |= dict.fromkeys(internal, OpDefinition([], [], {}))
    return dict(sorted(definitions.items()))


def getSupportedOperations(includeInternal: bool = False) -> list[OperatorIdentifier]:
    return list(getSupportedOperationsDefinition(includeInternal))


def getUnsupportedOperations(opsetVersion: int) -> list[OperatorIdentifier]:
    return sorted(_standard(opsetVersion, supported=False))
