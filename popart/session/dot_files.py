"""Drawings of a session's graphs in Graphviz's format, at the stages that `dotChecks` names."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..files.writing import make_folder_for, write_file
from ..lowering.translation import Translation
from .reports import listed_graphs

STAGES = ("FWD0", "FWD1", "BWD0", "PREALIAS", "FINAL")


def _statements(ops: Sequence[dict[str, Any]], *, named: bool) -> Iterator[str]:
    for number, op in enumerate(ops):
        label = f"{op['type']} {op['name']}".strip() if named else op["type"]
        yield f"{number} [shape=box, label={json.dumps(label)}]"
        tensor = lambda x: json.dumps(f" {x['name']} ")  # the spaces keep it apart from a number
        yield from (f"{tensor(x)} -> {number}" for x in op["inputs"])
        yield from (f"{number} -> {tensor(x)}" for x in op["outputs"])


def write_dot_files(translation: Translation) -> None:
    """One file for each stage and graph. Those before `BWD0` show only the forward pass."""
    options = translation.config.options
    asked = {name.upper() for name in options.dotChecks}
    for stage in (x for x in STAGES if x in asked or "ALL" in asked):
        graphs = listed_graphs(translation, backward=not stage.startswith("FWD"))
        for number, ops in enumerate(graphs.values()):
            shown = ops[options.firstDotOp : options.finalDotOp]
            lines = ["digraph {", *_statements(shown, named=options.dotOpNames), "}", ""]
            path = Path(options.logDir) / f"{stage}_{number}.dot"
            make_folder_for(path)
            write_file(path, "\n".join(lines).encode())
