"""Reverse-mode differentiation: expands each `graph.gradient` into the ops that compute it."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import cast

from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import functions as f
from ...dialects import graph, marks, scope
from ...dialects.attributes import Provenance, info_of
from ...dialects.control_flow import cond, for_loop, preview
from ...dialects.tensor import Tensor, apply, full
from ...dialects.traversal import captured, reads, slice_of
from ...support.assumptions import typical
from ...support.dtypes import FLOATS, TensorInfo
from ...support.errors import NOT_FINITE, UnsupportedError
from ..contracts import DIFFERENTIATED, GRAPH, Pass
from ..rewriting import erase, find, inline, remove_dead_code, replace, tensors
from .gradient_rules import RULES, Gradients
from .straight_through import find_codes, on_floats
from .zero_norms import guard_zero_norms


def _gradient_inputs(op: Operation) -> Sequence[SSAValue]:
    """The values that a gradient can flow back to from an op."""
    if isinstance(op, graph.CustomGradientOp):
        return op.inputs
    if isinstance(op, graph.BitcastOp):
        return [x for x in op.inputs if not _is_float(x)]
    return () if isinstance(op, graph.StopGradientOp) else reads(op)


def _is_float(value: SSAValue) -> bool:
    return info_of(value).dtype in FLOATS


def influenced(
    ops: Iterable[Operation], inputs: Iterable[SSAValue], codes: Collection[SSAValue]
) -> set[SSAValue]:
    """The floats and quantised codes that depend differentiably on the inputs."""
    found = {value for value in inputs if _is_float(value) or value in codes}
    for op in ops:
        if not found.isdisjoint(_gradient_inputs(op)):
            found.update(y for y in op.results if _is_float(y) or y in codes)
    return found


def reached(output: SSAValue) -> set[SSAValue]:
    """The floats that the gradient of `output` flows back to."""
    found: set[SSAValue] = set()
    pending, codes = [output], find_codes(slice_of([output]))
    while pending:
        if (value := pending.pop()) not in found and (_is_float(value) or value in codes):
            found.add(value)
            if isinstance(op := value.owner, Operation):
                pending.extend(_gradient_inputs(op))
    return found - codes


def backpropagate(
    ops: Sequence[Operation],
    seeds: Iterable[tuple[Tensor, Tensor]],
    inputs: Sequence[SSAValue],
    codes: Iterable[SSAValue] = (),
    verdicts: list[Tensor] | None = None,
) -> list[Tensor]:
    """The gradients of the inputs, of which some may be `codes`, from those of some results.

    `verdicts` gets a scalar for each gradient that leaves a node, which says if it is finite.
    """
    active = influenced(ops, inputs, find_codes(ops, codes))
    totals: dict[SSAValue, Tensor] = {}

    def total(value: SSAValue) -> Tensor:
        if value in totals:
            return totals[value]
        return _zero_gradient(value) if value in active else f.zeros_like(Tensor(value))

    def add(value: SSAValue, gradient: Tensor | None) -> None:
        if gradient is not None and value in active:
            totals[value] = _sum(totals[value], gradient) if value in totals else gradient

    for output, seed in seeds:
        if output.constant is None:
            add(output.value, seed)
    for op in reversed(ops):
        if not any(y in totals for y in op.results) or active.isdisjoint(_gradient_inputs(op)):
            continue
        placement = {marks.BACKWARD: marks.PRESENT, **_backward_stage(op)}
        with scope.changed(location=Provenance.of(op).gradient.location, placement=placement):
            for value, gradient in _op_gradients(op, [total(y) for y in op.results], active):
                add(value, gradient)
                if verdicts is None or gradient is None:
                    continue
                if value in active and _leaves(op, value):
                    verdicts.append(f.is_finite(gradient).min())
    return [total(x) for x in inputs]


def _leaves(op: Operation, operand: SSAValue) -> bool:
    owner = operand.owner
    return not isinstance(owner, Operation) or Provenance.of(owner) != Provenance.of(op)


def _blame(verdicts: Iterable[Tensor], gradients: Iterable[Tensor]) -> None:
    """An infinity that is masked further back does no harm, so the weights' gradients decide."""
    is_harmless = f.stack([f.is_finite(g).min() for g in gradients]).min()
    for verdict in (x for x in verdicts if x.constant is None):
        with scope.changed(location=cast(Operation, verdict.value.owner).location):
            f.check(verdict | is_harmless, f"it is the first whose result {NOT_FINITE}")


def _zero_gradient(value: SSAValue) -> Tensor:
    dtype, shape = info_of(value).gradient
    return full(shape, 0, dtype)


def _backward_stage(op: Operation) -> dict[str, Attribute]:
    """An op's gradient runs on its device, as many stages after the loss as it is before."""
    stage, of_loss = op.attributes.get("stage"), scope.current().placement.get("stage")
    if not isinstance(stage, IntAttr) or not isinstance(of_loss, IntAttr):
        return {}
    return {"device": op.attributes["device"], "stage": IntAttr(2 * of_loss.data - stage.data)}


def _sum(a: Tensor, b: Tensor) -> Tensor:
    return b if a.splat == 0 else a if b.splat == 0 else a + b


def _op_gradients(
    op: Operation, dys: list[Tensor], active: Collection[SSAValue]
) -> Iterable[tuple[SSAValue, Tensor | None]]:
    codes = [x for x in (*op.operands, *op.results) if x in active and not _is_float(x)]
    if codes and not isinstance(op, graph.CustomGradientOp | graph.IfOp):
        if type(op) not in RULES or (twin := on_floats(op, codes)) is None:
            raise _no_gradient_error(op, " for quantised integers")
        return zip(op.operands, RULES[type(op)](twin, dys[0]), strict=True)
    if type(op) in RULES:
        return zip(op.operands, RULES[type(op)](op, dys[0]), strict=True)
    outer = [value for value in captured(op) if value in active]
    if isinstance(op, graph.IfOp):
        then, otherwise = (lambda b=branch: _replay(b, [], dys, outer) for branch in op.regions)
        return zip(outer, cond(Tensor(op.condition), then, otherwise), strict=True)
    if isinstance(op, graph.ForOp):
        return zip([*op.inputs, *outer], _loop_gradients(op, dys, outer), strict=True)
    why = ", as its trip count depends on data" if isinstance(op, graph.WhileOp) else ""
    raise _no_gradient_error(op, why)


def _no_gradient_error(op: Operation, why: str) -> UnsupportedError:
    return UnsupportedError(
        f"{Provenance.of(op)} is between a trained weight and the loss but has no gradient{why}; "
        "freeze the weights before it"
    )


def _remove_effects(block: Block) -> None:
    """Remove the effects from a second copy of some ops, so that they happen once."""
    for op in list(block.walk()):
        is_effect = isinstance(op, graph.ReportOp | graph.AssignOp | graph.CheckOp)
        if is_effect and not isinstance(op.parent_op(), graph.CustomGradientOp):
            erase(op)


def _replay(
    body: Region, arguments: Sequence[Tensor], dys: Sequence[Tensor], outer: Sequence[SSAValue]
) -> list[Tensor]:
    """Run a region again, and give the gradients of its arguments and then of `outer`."""
    block = scope.current().builder.insertion_point.block
    outputs = inline(body, arguments)
    _remove_effects(block)
    inputs = [*(x.value for x in arguments), *outer]
    codes = [x for x in outer if not _is_float(x)]
    return backpropagate(list(block.ops), zip(outputs, dys, strict=True), inputs, codes)


def _loop_gradients(op: graph.ForOp, dys: list[Tensor], outer: list[SSAValue]) -> Gradients:
    """Step backwards through the loop, from the carried values that each step began with."""
    count, n, width = op.count.data, op.carried.data, len(op.inputs)
    rows = [*_record_history(op), *tensors(op.inputs[n:]), *dys[n:]]

    def replay(d_carried: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        return _replay(op.body, rows[:width], [*d_carried, *rows[width:]], outer)

    infos = [*(dy.info for dy in dys[:n]), *(TensorInfo(x.dtype, x.shape[1:]) for x in rows)]
    terms = preview(infos, lambda *arguments: replay(arguments[:n], arguments[n:]))[width:]
    products = {i: found for i, x in enumerate(terms) if (found := _outer_product(x))}
    summed = [i for i in range(len(outer)) if i not in products]
    initial = [*dys[:n], *(_zero_gradient(outer[i]) for i in summed)]

    def step(*arguments: Tensor) -> list[Tensor]:
        found = replay(arguments[:n], arguments[len(initial) :])
        sums = map(_sum, arguments[n : len(initial)], (found[width + i] for i in summed))
        factors = (x for i in products for x in _factors(found[width + i]))
        return [*found[:n], *sums, *found[n:width], *factors]

    results = iter(for_loop(count, initial, rows, step, reverse=not op.reverse.data))
    d_carried, totals = list(islice(results, n)), dict(zip(summed, results, strict=False))
    d_sequences = list(islice(results, width - n))
    for i, settings in products.items():
        totals[i] = apply(graph.MatmulOp, *islice(results, 2), **settings)
    return [*d_carried, *d_sequences, *(totals[i] for i in range(len(outer)))]


def _factors(x: Tensor) -> list[Tensor]:
    op = None if x.constant is not None else x.value.owner
    return tensors(op.operands) if isinstance(op, graph.MatmulOp) else []


def _outer_product(term: Tensor) -> dict[str, str] | None:
    """For a product that is larger than its factors, the matmul that sums it over all steps.

    The gradient of a recurrent weight is such a product. Adding it up step by step would read and
    write the whole gradient at every step.
    """
    if not (factors := _factors(term)) or typical(sum(x.size for x in factors)) >= typical(
        term.size
    ):
        return None
    settings = cast(graph.MatmulOp, term.value.owner).settings
    left, right, result = graph.terms(settings["spec"])
    time = graph.unused_letter(settings["spec"])
    is_half = settings["partials"] == "half"
    return None if is_half else settings | {"spec": f"{time}{left},{time}{right}->{result}"}


def _record_history(op: graph.ForOp) -> list[Tensor]:
    """Replace a loop by one that also returns the carried values that each step began with."""
    n = op.carried.data
    with scope.before(op):
        results = for_loop(
            op.count.data,
            tensors(op.inputs[:n]),
            tensors(op.inputs[n:]),
            lambda *arguments: [*inline(op.body, arguments), *arguments[:n]],
            reverse=op.reverse.data,
        )
    for old, new in zip(op.results, results, strict=False):
        old.replace_all_uses_with(new.value)
    _remove_effects(op.body.block)
    return results[len(op.results) :]


class Differentiate(Pass):
    name = "differentiate"
    accepts, leaves = GRAPH, DIFFERENTIATED

    def rewrite(self, op: ModuleOp) -> None:
        if requests := find(op, graph.GradientOp):
            guard_zero_norms(op)
        for request in requests:
            ops = list(op.ops)
            with scope.before(request):
                seeds = [(Tensor(request.output), Tensor(request.seed))]
                forward, verdicts = ops[: ops.index(request)], [] if request.checked.data else None
                gradients = backpropagate(forward, seeds, request.inputs, verdicts=verdicts)
                if verdicts:
                    _blame(verdicts, gradients)
                replace(request, [gradient.value for gradient in gradients])
        # These have steered the backward pass, and mean nothing from here on.
        for marker in list(op.walk(region_first=True)):
            if isinstance(marker, graph.StopGradientOp | graph.WatchOp | graph.CustomGradientOp):
                replace(marker, marker.operands[:1])
        remove_dead_code(op)
