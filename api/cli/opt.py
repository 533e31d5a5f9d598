"""`benday-opt`: parses Benday's IR, runs passes on it and prints the result."""

import sys

from xdsl.dialects.builtin import Builtin
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ...dialects.graph import Graph
from ...dialects.pipeline import Pipeline
from ...dialects.tile import Tile
from ...passes.order import graph_passes, pipeline_passes, tile_passes
from ...support.errors import BendayError
from ...support.plan import Plan
from ...support.target import FAMILIES


class BendayOpt(xDSLOptMain):
    def register_all_dialects(self) -> None:
        for dialect in Builtin, Graph, Pipeline, Tile:
            self.ctx.load_dialect(dialect)

    def register_all_passes(self) -> None:
        passes = [
            *graph_passes(Plan()),
            *pipeline_passes(Plan()),
            *tile_passes(FAMILIES["avx2"], 1),
        ]
        for kind in map(type, passes):
            self.register_pass(kind.name, lambda kind=kind: kind)


def main() -> None:
    try:
        BendayOpt(description="Run Benday's passes on its IR.").run()
    except (BendayError, DiagnosticException, ParseError, OSError, ValueError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
