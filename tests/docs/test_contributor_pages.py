"""CONTRIBUTING.md and the architecture page say what is so."""

import re
from functools import partial

import numpy as np
from compiling import call
from contract_table import markdown_table
from repository import ROOT
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser

from benday.dialects import graph
from benday.dialects.tensor import Tensor
from benday.frontend.registry import imports
from benday.passes.order import all_passes

GUIDE = (ROOT / "CONTRIBUTING.md").read_text()
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text()


def test_the_samples_work():
    rules = {}
    names = {"imports": partial(imports, table=rules), "Tensor": Tensor}
    names |= {"__name__": "benday.passes.graph.sample", "__package__": "benday.passes.graph"}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", GUIDE)), names)

    (y,) = call(rules["", "Softsign"][0].function, {"x": np.float32([-3, 1])})
    assert y.tolist() == [-0.75, 0.5]

    context = Context()
    for dialect in Builtin, graph.Graph:
        context.load_dialect(dialect)
    module = Parser(context, re.findall(r"(?s)```mlir\n(.*?)```", GUIDE)[-1]).parse_module()
    names["CancelNegations"]().apply(context, module)
    assert [op.name for op in module.ops] == ["graph.input", "graph.output"]


def test_the_table_of_contracts_is_current():
    table = markdown_table(all_passes())
    assert table in ARCHITECTURE, f"docs/architecture.md should have this table:\n{table}"


def test_the_files_that_they_name_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", GUIDE + ARCHITECTURE)
    missing = {path for path in paths if not (ROOT / path).exists()}
    assert missing <= {"passes/graph/cancel_negations.py"}
