"""`benday-opt`: parses Benday's IR, runs passes on it and prints the result."""

import sys

from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ...dialects.graph import Graph
from ...dialects.pipeline import Pipeline
from ...dialects.tile import Tile
from ...passes.contracts import Pass
from ...passes.order import all_passes
from ...support.errors import BendayError


class BendayOpt(xDSLOptMain):
    def register_all_dialects(self) -> None:
        for dialect in Builtin, Graph, Pipeline, Tile:
            self.ctx.load_dialect(dialect)

    def register_all_passes(self) -> None:
        for kind in all_passes():
            self.register_pass(kind.name, lambda kind=kind: kind)

    def setup_pipeline(self) -> None:
        super().setup_pipeline()
        verify = self.pipeline.callback

        def between(last: ModulePass | None, module: ModuleOp, next: ModulePass | None) -> None:
            if verify:
                verify(last, module, next)
            if isinstance(last, Pass):
                last.check_output(module)
            if isinstance(next, Pass):
                next.check_input(module)

        self.pipeline = PassPipeline(self.pipeline.passes, between)


def main() -> None:
    try:
        BendayOpt(description="Run Benday's passes on its IR.").run()
    except (BendayError, DiagnosticException, ParseError, OSError, ValueError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
