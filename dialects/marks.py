"""The attributes that any graph op may carry, beside its own properties.

An op that a pass builds inherits the marks of the op that it replaces.

| Mark | Says | Set by | Removed by |
|---|---|---|---|
| `node` | Which node of the model the op is part of | the importer | `place-stages` |
| `normalisation` | That this node is a normalisation layer | the importer | `recompute` |
| `backward` | That the op is part of the backward pass | `differentiate` | `pipeline-stages` |
| `recompute` | Whether the result is kept or computed again | the importer | `recompute` |
| `trial` | That the op only tries an update out | the update | |
| `stage`, `device` | Where the op runs in a pipeline | `place-stages` | `pipeline-stages` |

The first three are an op's origin. The others are its placement: ops that differ in placement are
never merged or rewritten together.
"""

from collections.abc import Mapping

from xdsl.dialects.builtin import IntAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation

from .traversal import walk

NODE, NORMALISATION, BACKWARD = ORIGIN = "node", "normalisation", "backward"
TRIAL = "trial"
PRESENT = UnitAttr()


def of_node(name: str, kind: str) -> dict[str, Attribute]:
    """The origin of the ops that a node with this name and op type is imported as."""
    normalisation = {NORMALISATION: PRESENT} if "Normalization" in kind else {}
    return {NODE: StringAttr(name), **normalisation}


def placement(marks: Mapping[str, Attribute]) -> dict[str, Attribute]:
    return {name: value for name, value in marks.items() if name not in ORIGIN}


def is_backward(op: Operation) -> bool:
    return BACKWARD in op.attributes


def number(op: Operation, name: str) -> int | None:
    return value.data if isinstance(value := op.attributes.get(name), IntAttr) else None


def remove(root: Operation, *names: str) -> None:
    for op in walk(root):
        for name in names:
            op.attributes.pop(name, None)
