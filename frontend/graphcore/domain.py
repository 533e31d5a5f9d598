"""What the rules of this domain share."""

from functools import partial
from typing import Any

from .. import registry
from ..files.protos import attribute
from ..node import Node

DOMAIN = "ai.graphcore"

imports = partial(registry.imports, domain=DOMAIN)


def annotation(node: Node, name: str, default: Any) -> Any:
    """An attribute that starts with two underscores, which a rule does not get as a keyword."""
    return attribute(node.proto, name, default)
