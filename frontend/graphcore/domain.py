"""What the rules of this domain share."""

from functools import partial
from typing import Any

import onnx

from .. import registry
from ..node import Node

DOMAIN = "ai.graphcore"

imports = partial(registry.imports, domain=DOMAIN)


def annotation(node: Node, name: str, default: Any) -> Any:
    """An attribute that starts with two underscores, which a rule does not get as a keyword."""
    found = (onnx.helper.get_attribute_value(a) for a in node.proto.attribute if a.name == name)
    return next(found, default)
