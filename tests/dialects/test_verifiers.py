"""What each verifier rejects is tested in lit_tests/dialects."""

import inspect

import pytest
from xdsl.ir import Operation

from benday.dialects import graph, pipeline, tile

DIALECTS = [graph.Graph, pipeline.Pipeline, tile.Tile]


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_every_op_has_a_verifier(dialect):
    def has_verifier(kind):
        if issubclass(kind, graph.Primitive):
            return kind.infer.__func__ is not graph.Primitive.infer.__func__
        # xDSL wraps each op's own `verify_` in one that checks the declared fields.
        own = inspect.getclosurevars(kind.verify_).nonlocals["custom_verify"]
        return own is not Operation.verify_

    assert [kind.name for kind in dialect.operations if not has_verifier(kind)] == []
