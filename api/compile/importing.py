"""Imports a model for as many sizes as its rules allow, starting from an example."""

import logging
from typing import Any, NamedTuple

from ...dialects import graph
from ...dialects.sizes import set_assumptions
from ...frontend.importer import MALFORMED, Importer
from ...frontend.measuring import DataDependentShape, Sizing
from ...passes.rewriting import erase, find
from ...support import dims
from ...support.assumptions import Assumptions, Example, ExampleNeeded, Symbol
from ...support.errors import BendayError
from ...support.executable import HOLD_ROWS
from .spec import ProgramSpec

TYPICAL_LENGTH, TYPICAL_TRAINING_BATCH = 256, 32
"""What schedules are tuned for. The typical batch of inference is one."""
_MOST_ROUNDS = 6


class Imported(NamedTuple):
    importer: Importer
    built: Any
    """What the spec's `results` returned."""
    is_whole: bool
    """If not, the program ends by measuring a value without which the import could not go on."""


def import_program(spec: ProgramSpec, example: Example) -> Imported:
    """The last resort is to fix every size. That also gives errors in the caller's own numbers."""
    # The members of a fork share one table of sizes.
    is_forked = spec.plan.loops.replicas > 1 or spec.plan.stages > 1 or spec.plan.annotated
    for guesses in True, False:
        assumptions = _symbols_of(spec, example)
        try:
            return _settled(spec, Sizing(assumptions, example, is_forked, guesses))
        except (BendayError, ExampleNeeded, *MALFORMED) as error:
            if not assumptions.symbols:
                raise
            if not assumptions.guessed:
                logging.getLogger("benday").debug("fixing all sizes, because of: %s", error)
                break
    assumptions = _symbols_of(spec, example)
    with assumptions.in_force():
        assumptions.cause = lambda: "a node that needs fixed sizes"
        for name in list(assumptions.symbols):
            assumptions.fix(dims.symbol(name))
    try:
        return _settled(spec, Sizing(assumptions, example))
    except BendayError as error:
        if assumptions.measured:
            vars(error)["measured"] = True  # So the feed may be what is wrong.
        raise


def _symbols_of(spec: ProgramSpec, example: Example) -> Assumptions:
    batch = TYPICAL_TRAINING_BATCH if spec.mode.variables and not spec.mode.evaluating else 1
    assumptions = Assumptions()
    for _, info in spec.inputs:
        named = [axis for axis, size in enumerate(info.shape) if "batch" in str(size).lower()]
        for axis, size in enumerate(info.shape):
            if isinstance(size, dims.Dim) and size.text in example.sizes:
                usual = batch if axis in (named or [0]) else TYPICAL_LENGTH
                assumptions.symbols[size.text] = Symbol(example.sizes[size.text], usual)
    return assumptions


def _settled(spec: ProgramSpec, sizing: Sizing) -> Imported:
    """An import that finds two sizes to be equal is repeated, so that they have one form."""
    assumptions = sizing.assumptions
    for _ in range(_MOST_ROUNDS):
        before = assumptions.equalities
        imported = _once(spec, sizing)
        measures = find(imported.importer.module, graph.MeasureOp)
        found = [str(x) for op in measures if not op.ends.data for x in op.symbols.data]
        if found != assumptions.measured:
            assumptions.forget(assumptions.measured)  # Some now follow from what else is known.
        elif assumptions.equalities == before:
            assumptions.unifies, assumptions.cause = False, str
            set_assumptions(imported.importer.module, assumptions)
            return imported
    raise ValueError("its sizes do not settle")


def _once(spec: ProgramSpec, sizing: Sizing) -> Imported:
    importer = Importer(spec.model.network, dict(spec.inputs), spec.mode, sizing)
    with importer.building():
        try:
            return Imported(importer, spec.results.build(importer), is_whole=True)
        except DataDependentShape as unknown:
            unknown.measure.set(ends=True)
    effects = graph.OutputOp | graph.AssignOp | graph.ReportOp | graph.UpdateOp
    for op in reversed(list(importer.module.walk())):
        is_own = isinstance(op, graph.ReportOp) and op.function.data == HOLD_ROWS
        if isinstance(op, effects) and not (op.results or is_own):
            erase(op)
    return Imported(importer, None, is_whole=False)
