"""Moves work on weights that the step does not change out of it, and packs them for matmuls."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import functions as f
from ...dialects import graph, memory, pipeline, scope
from ...dialects.attributes import info_of
from ...dialects.structure import fingerprint
from ...dialects.tensor import Tensor
from ...dialects.traversal import slice_of, walk
from ...support.dtypes import FLOAT32
from ...support.executable import SEED
from ...support.layout import ceil_div
from ..contracts import NO_CONVOLUTIONS, PREPARED
from ..rewriting import copy_slice, find, remove_dead_code, replace
from ..targeted import TargetedPass
from ..views import rebuilt, trace, uses_through
from .narrow_weights import narrowest


@dataclass(frozen=True)
class PrepareWeights(TargetedPass):
    name = "prepare-weights"
    accepts, leaves = NO_CONVOLUTIONS, PREPARED
    packs_floats: bool = True
    """If not, kernels read a float32 matrix where it lies, as they do one that is trained."""

    def rewrite(self, op: ModuleOp) -> None:
        invariant = invariants(op)
        derive = _Deriver(op).derive
        for matmul in find(op, graph.MatmulOp):
            if matmul.result not in invariant:
                self._pack(matmul, invariant, derive)
        for winograd in find(op, pipeline.WinogradOp):
            if winograd.filters in invariant:
                with scope.before(winograd):
                    winograd.operands[1] = memory.load(derive(Tensor(winograd.filters))).value
        remove_dead_code(op)

        def reaches_step(value: SSAValue) -> bool:
            users = (use.operation for use in uses_through(value, graph.View))
            return any(not (user.results and user.results[0] in invariant) for user in users)

        computing = [x for x in find(op, graph.Primitive) if x.result in invariant and x.operands]
        hoisted = [x for x in computing if not isinstance(x, graph.View) and reaches_step(x.result)]
        # In reverse, so that each is computed from the weights and not from another derived value.
        for source in reversed(hoisted):
            with scope.before(source):
                replace(source, [memory.load(derive(Tensor(source.result))).value])
        remove_dead_code(op)

    def _pack(
        self, op: graph.MatmulOp, invariant: set[SSAValue], derive: Callable[[Tensor], SSAValue]
    ) -> None:
        *letters, result = graph.terms(op.spec.data)
        column = graph.column_letter(op.spec.data, op.info.shape)
        side = int(column in letters[1])
        if not column or column in letters[1 - side]:
            return
        (base, views), loop = trace(op.operands[side]), op.parent_op()
        is_reused = isinstance(loop, graph.ForOp) and not loop.is_ancestor(base.owner)
        if base not in invariant and not is_reused:
            return
        is_stored = isinstance(base.owner, pipeline.LoadOp) and info_of(base).rank == 2
        if is_stored and info_of(base).dtype == FLOAT32 and not (self.packs_floats or is_reused):
            return
        if not (info_of(base).is_static and all(view.is_static for view in views)):
            return
        term = letters[side]
        outer = [c for c in term if c in result and c != column]
        # The longest axis of depth goes innermost: for a convolution, the channels.
        sizes = dict(zip(term, info_of(op.operands[side]).shape, strict=True))
        order = [
            *outer,
            *sorted((c for c in term if c not in result), key=sizes.__getitem__),
            column,
        ]
        # What changes from step to step, but not within a recurrence, is packed before its loop.
        with scope.before(loop if loop and is_reused else op):
            weights = rebuilt(base, views).transpose(map(term.index, order))
            factors = op.factors.data and (op.factors.data if side else op.factors.data.swapped)
            width = self.machine.panel(weights.shape[-1], op.info.dtype)
            if base in invariant and op.partials.data != "half" and len(order) > len(outer) + 1:
                weights, factors = narrowest(weights, factors, width)
            cut = panels(weights, width, len(outer))
            if base in invariant:
                packed = memory.load(derive(cut))
            else:
                local = scope.emit(
                    pipeline.LocalOp, (), [memory.memory_type(cut.info)], row_major=True
                )
                memory.store(cut, local.result)
                packed = memory.load(local.result)
        with scope.before(op):
            spec = f"{letters[1 - side]},{''.join(order)}->{result}"
            operands = [op.operands[1 - side], packed.value]
            new = scope.emit(
                pipeline.PackedMatmulOp,
                operands,
                op.result_types,
                spec=spec,
                partials=op.partials.data,
                factors=factors,
            )
        replace(op, new.results)


def panels(matrix: Tensor, width: int, position: int) -> Tensor:
    """Cut the last axis into panels, which become axis `position`. Zeros fill up the last one."""
    columns = matrix.shape[-1]
    whole = columns - columns % width
    parts: list[Tensor] = []
    for part in [matrix[..., :whole], matrix[..., whole:]] if 0 < whole < columns else [matrix]:
        count = ceil_div(part.shape[-1], width)
        cut = part.reshape((*part.shape[:-1], count, min(width, part.shape[-1]) or width))
        missing = [0] * matrix.rank + [width - cut.shape[-1]]
        parts.append(f.pad(cut.move_axis(-2, position), [0] * cut.rank, missing))
    return f.concat(parts, position)


def invariants(module: ModuleOp) -> set[SSAValue]:
    """The values that depend only on weights which the step does not change."""
    changing = {store.memory for store in find(module, pipeline.StoreOp)}
    found: set[SSAValue] = set()
    for op in walk(module):
        if isinstance(op, pipeline.LoadOp):
            variable = op.memory.owner
            is_weight = isinstance(variable, pipeline.VariableOp) and variable.id.data != SEED
            if is_weight and op.memory not in changing and not op.indices:
                found.add(op.result)
        elif isinstance(op, graph.Primitive) and found.issuperset(op.operands) and op.is_static:
            found.add(op.result)
    return found


class _Deriver:
    def __init__(self, module: ModuleOp) -> None:
        self.block = module.body.block
        self.memories: dict[str, SSAValue] = {}
        self.first_filled: dict[str, SSAValue] = {}
        """For each function, the first memory that it fills. Later ones reuse its code."""

    def derive(self, x: Tensor) -> SSAValue:
        """A memory that is filled with a value before the step."""
        ops = slice_of([value := x.value])
        variables = [op for op in ops if isinstance(op, pipeline.VariableOp)]
        function, names = fingerprint(ops, ignore={"id"}), [op.id.data for op in variables]
        key = hashlib.blake2b(f"{function}{names}".encode(), digest_size=10).hexdigest()
        if key in self.memories:
            return self.memories[key]
        with scope.at(InsertPoint.at_start(self.block), like=ops[-1]):
            self.memories[key] = derived = memory.declare(pipeline.DerivedOp, x.info, key)
            if (model := self.first_filled.setdefault(function, derived)) is derived:
                with scope.body_of(pipeline.PrepareOp, derived):
                    mapping: dict[SSAValue, SSAValue] = {}
                    copy_slice(ops, mapping)
                    memory.store(Tensor(mapping[value]), derived)
            else:
                with scope.inside(self.block):
                    operands = [derived, model, *(op.result for op in variables)]
                    scope.emit(pipeline.PrepareLikeOp, operands)
        return derived
