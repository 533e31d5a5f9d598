"""What import-linter cannot check about the package."""

import ast
import importlib

import pytest
from repository import ROOT

import popart


@pytest.mark.parametrize(
    ("module", "name"),
    [("builder", "Builder"), ("session", "TrainingSession"), ("tensorinfo", "TensorInfo")],
)
def test_poparts_submodules_have_their_classes(module, name):
    assert getattr(importlib.import_module(f"popart.{module}"), name) is getattr(popart, name)


def test_no_module_reads_the_private_attributes_of_another():
    for path in (ROOT / "popart").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
        own = {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
        own |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        own |= {x.attr for x in attributes if isinstance(x.ctx, ast.Store)}
        private = {x.attr for x in attributes if x.attr[0] == "_" and x.attr[-1] != "_"}
        assert private <= own, path
