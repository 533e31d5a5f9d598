"""Importing a network's nodes as `Tensor` code.

An `ImportMode` may hold rules that replace the standard ones. `changed` makes one from another:

    rule = changed(find_rule("", "ArgMax", 11), lambda call: [call()[0].cast("int32")])
"""

from ...dialects.control_flow import ShapesVary
from ...frontend.graphcore.segments import padded_index_shape
from ...frontend.importer import MALFORMED, Importer, rule_for
from ...frontend.measuring import DataDependentShape
from ...frontend.mode import ImportMode
from ...frontend.node import Names, Node, Subgraph
from ...frontend.ops.control_flow import Loop
from ...frontend.ops.dropout import drop
from ...frontend.ops.losses import counted_labels
from ...frontend.registry import RULES, Rule, Rules, find_rule
from ...frontend.rule_changes import Call, changed

__all__ = [
    "MALFORMED", "RULES", "Call", "DataDependentShape", "ImportMode", "Importer", "Loop", "Names",
    "Node", "Rule", "Rules", "ShapesVary", "Subgraph", "changed", "counted_labels", "drop",
    "find_rule", "padded_index_shape", "rule_for",
]  # fmt: skip
