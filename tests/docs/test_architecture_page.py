"""The op and the pass that docs/architecture.md shows how to add."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
from compiling import call
from repository import ROOT
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser

from benday.dialects import graph
from benday.frontend.registry import imports
from benday.passes.graph import simplify

PAGE = (ROOT / "docs" / "architecture.md").read_text()


def test_the_samples_work():
    rules = {}
    names = vars(simplify) | {"imports": partial(imports, table=rules), "dataclass": dataclass}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE)), names)

    (y,) = call(rules["", "Softsign"][0].function, {"x": np.float32([-3, 1])})
    assert y.tolist() == [-0.75, 0.5]

    context = simplify.Context()
    for dialect in Builtin, graph.Graph:
        context.load_dialect(dialect)
    module = Parser(context, re.findall(r"(?s)```mlir\n(.*?)```", PAGE)[-1]).parse_module()
    names["CancelNegations"]().apply(context, module)
    assert [op.name for op in module.ops] == ["graph.input", "graph.output"]
