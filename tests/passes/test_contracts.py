"""The checks of pass contracts. lit_tests/passes/contracts.mlir runs passes out of order."""

import pytest
from compiling import call
from contract_table import markdown_table
from xdsl.utils.exceptions import DiagnosticException

from benday.api.compile import compilation
from benday.dialects import functions as f
from benday.dialects import graph, pipeline, tile
from benday.passes.graph.decompose import Decompose
from benday.passes.order import all_passes


def softmax():
    call(lambda x: f.softmax(x, 0), {"x": [1.0, 2.0]})


def test_a_pass_that_breaks_its_contract_is_named(monkeypatch):
    monkeypatch.setattr(Decompose, "apply", lambda *_: None)
    with pytest.raises(DiagnosticException, match=r"decompose left graph\.softmax"):
        softmax()


def test_passes_in_the_wrong_order_are_refused(monkeypatch):
    passes = compilation.pipeline_passes
    monkeypatch.setattr(compilation, "pipeline_passes", lambda plan: passes(plan)[::-1])
    with pytest.raises(DiagnosticException, match=r"append-in-place does not accept graph\.input"):
        softmax()


def test_the_contracts_name_every_op_and_no_others():
    named = {op for kind in all_passes() for op in kind.accepts.ops | kind.leaves.ops}
    dialects = graph.Graph, pipeline.Pipeline, tile.Tile
    in_bodies = {"tile.read", "tile.write", "tile.product", "tile.reduce"}
    assert named | in_bodies == {kind.name for dialect in dialects for kind in dialect.operations}


def test_the_table_shows_what_a_pass_changes():
    removed = "`graph.gelu`, `graph.normalize`, `graph.softmax`"
    row = f"| `decompose` | differentiated | decomposed | {removed} |  |"
    assert row in markdown_table(all_passes()).splitlines()
