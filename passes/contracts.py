"""The base of all passes, and the sets of ops that they accept and leave.

Each set is a form that the IR takes on its way down, like a conversion target in MLIR. Kernel
bodies are not looked at: the kernels' own verifiers say what those may hold.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import DiagnosticException

from ..dialects import graph
from ..dialects.sizes import assuming


class OpSet(NamedTuple):
    name: str
    ops: frozenset[str]

    def then(self, name: str, without: Iterable[str] = (), adding: Iterable[str] = ()) -> OpSet:
        return OpSet(name, self.ops.difference(without).union(adding))


def _named(dialect: str, names: str) -> set[str]:
    return {f"{dialect}.{name}" for name in names.split()}


_GRAPH_OPS = {kind.name for kind in graph.Graph.operations}
_ELEMENTWISE = {kind.name for kind in graph.Graph.operations if issubclass(kind, graph.Elementwise)}

GRAPH = OpSet("graph", frozenset({*_GRAPH_OPS, "pipeline.commit"} - {"graph.words"}))
DIFFERENTIATED = GRAPH.then(
    "differentiated", without=_named("graph", "gradient stop_gradient watch custom_gradient")
)
DECOMPOSED = DIFFERENTIATED.then("decomposed", without=_named("graph", "softmax normalize gelu"))
STEP = DECOMPOSED.then(
    "step",
    without=_named("graph", "input weight scalar seed replica output")
    | _named("graph", "accumulate update assign revert"),
    adding=_named("pipeline", "stream anchor variable scalar local load store")
    | _named("pipeline", "index replica repeat when_zero"),
)
STAGED = STEP.then("staged", adding=_named("pipeline", "cycles concurrent stage stash restore"))
REPLICATED = STAGED.then(
    "replicated",
    without={"graph.all_gather", "pipeline.replica"},
    adding={"pipeline.replicate"},
)
IN_WORDS = REPLICATED.then("in words", adding={"graph.words"})
NO_CONVOLUTIONS = IN_WORDS.then(
    "no convolutions",
    without={"graph.convolution"},
    adding=_named("pipeline", "winograd winograd_gradient"),
)
PREPARED = NO_CONVOLUTIONS.then(
    "prepared", adding=_named("pipeline", "derived prepare prepare_like packed_matmul")
)
HOST_CONTROL = PREPARED.then(
    "host control",
    without=_named("graph", "if while for yield report"),
    adding=_named("pipeline", "if while host_call"),
)
FUSED = HOST_CONTROL.then(
    "fused",
    without=_ELEMENTWISE
    | _named("graph", "reduce matmul")
    | _named("pipeline", "packed_matmul winograd"),
    adding={"tile.fused"},
)
LAID_OUT = FUSED.then(
    "laid out",
    without=_GRAPH_OPS
    | _named("pipeline", "local stash load restore store winograd_gradient")
    | {"tile.fused"},
    adding=_named("tile", "alloc constant sizes view check measure")
    | _named("tile", "loop contract sort attention winograd winograd_gradient"),
)
ALLOCATED = LAID_OUT.then("allocated", adding={"tile.arena", "tile.slot"})
SYNCHRONISED = ALLOCATED.then("synchronised", adding={"tile.barrier"})


class Pass(ModulePass):
    """A pass with a contract, which the tests and `benday-opt` check around every run of it.

    One that has options is a frozen dataclass, with a field for each.
    """

    accepts: ClassVar[OpSet]
    leaves: ClassVar[OpSet]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with assuming(op, f"the pass {self.name}"):
            self.rewrite(op)

    def rewrite(self, op: ModuleOp) -> None:
        raise NotImplementedError

    def check_input(self, module: ModuleOp) -> None:
        if name := _first_outside(module, self.accepts):
            raise DiagnosticException(f"{self.name} does not accept {name}, {_lifetime(name)}")

    def check_output(self, module: ModuleOp) -> None:
        if name := _first_outside(module, self.leaves):
            raise DiagnosticException(f"{self.name} left {name}, against its contract")


def _first_outside(parent: Operation, allowed: OpSet) -> str | None:
    for op in (op for region in parent.regions for op in region.ops):
        if op.name not in allowed.ops:
            return op.name
        is_entered = op.regions and not op.has_trait(IsolatedFromAbove)
        if is_entered and (name := _first_outside(op, allowed)):
            return name
    return None


def _declared(base: type[Pass]) -> Iterator[type[Pass]]:
    for kind in base.__subclasses__():
        if "accepts" in vars(kind):
            yield kind
        yield from _declared(kind)


def _lifetime(op: str) -> str:
    """Between which passes an op exists."""
    bounds = [
        f"{'after' if op in kind.leaves.ops else 'before'} {kind.name}"
        for kind in _declared(Pass)
        if (op in kind.accepts.ops) != (op in kind.leaves.ops)
    ]
    return f"which exists only {' and '.join(sorted(bounds))}" if bounds else "nor does any pass"
