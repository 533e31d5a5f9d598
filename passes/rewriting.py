"""Rewrite patterns as functions, and the driver that labels what they build."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.traits import IsolatedFromAbove, MemoryEffectKind, get_effects
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ..dialects import graph, marks, scope
from ..dialects.structure import structure
from ..dialects.tensor import Tensor
from ..dialects.traversal import walk

OpT = TypeVar("OpT", bound=Operation)


@dataclass(frozen=True)
class Pattern:
    kind: type[Operation]
    rewrite: Callable[[Any], Tensor | None]
    """Returns what replaces the op. It returns None, having built nothing, if it does not apply."""


def rewrites(kind: type[OpT]) -> Callable[[Callable[[OpT], Tensor | None]], Pattern]:
    return lambda rewrite: Pattern(kind, rewrite)


def _is_unused(op: Operation) -> bool:
    results = op.results
    return bool(results) and results[0].first_use is None and not any(y.uses for y in results)


class _Driver(RewritePattern):
    """Gives new ops the location and marks of the op that they replace."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self.patterns = patterns
        self.by_kind: dict[type[Operation], list[Pattern]] = defaultdict(list)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if _is_unused(op):
            if is_trivially_dead(op):
                rewriter.erase(op)
            return
        if (kind := type(op)) not in self.by_kind:
            self.by_kind[kind] = [p for p in self.patterns if issubclass(kind, p.kind)]
        if not self.by_kind[kind]:
            return
        with scope.at(rewriter, like=op):
            for pattern in self.by_kind[kind]:
                if (replacement := pattern.rewrite(op)) is not None:
                    rewriter.replace(op, [], [replacement.value])
                    return


def apply_patterns(module: ModuleOp, patterns: Sequence[Pattern]) -> None:
    PatternRewriteWalker(_Driver(patterns)).rewrite_module(module)


def replace_each(
    module: ModuleOp, kind: type[OpT], rewrite: Callable[[OpT], Tensor | None]
) -> None:
    """Visit each op once. Unlike a pattern, `rewrite` may build ops and still return None."""
    for op in find(module, kind):
        with scope.before(op):
            if (result := rewrite(op)) is not None:
                replace(op, [result.value])


def producer(x: SSAValue | Tensor, kind: type[OpT]) -> OpT | None:
    """The op that made a value, if it is of this kind and placed with the op being rewritten."""
    if isinstance(x, Tensor) and x.constant is not None:
        return None
    op = (x.value if isinstance(x, Tensor) else x).owner
    if not isinstance(op, kind):
        return None
    theirs, ours = op.attributes, scope.current().placement
    return op if theirs == ours or marks.placement(theirs) == marks.placement(ours) else None


def operands_of(x: SSAValue | Tensor, function: str) -> list[Tensor]:
    """The operands of the elementwise function that made a value; none if another op did."""
    op = producer(x, graph.ARITHMETIC[function])
    return tensors(op.operands) if op else []


def tensors(values: Iterable[SSAValue]) -> list[Tensor]:
    return [Tensor(value) for value in values]


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def replace(op: Operation, values: Iterable[SSAValue]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def remove_dead_code(root: Operation | Block) -> None:
    for op in reversed(walk(root)):
        if op.parent and _is_unused(op) and is_trivially_dead(op):
            erase(op)


def sort_uses(module: ModuleOp) -> None:
    """List each value's uses in the order of the text, and not in that of past rewrites.

    A pass calls this first if it acts on the first use that suits it.
    """
    for op in reversed(walk(module)):
        if op.operands:
            op.operands = tuple(op.operands)  # Setting an operand puts its use first.


def tidy(module: ModuleOp) -> None:
    remove_dead_code(module)
    _merge_equal_ops(module.body.block, ChainMap())


def _merge_equal_ops(block: Block, pure: ChainMap[Hashable, Operation]) -> None:
    """xDSL's own CSE hashes each type anew and copies its table for each region, which is slow."""
    loads: dict[Hashable, Operation] = {}
    for op in list(block.ops):
        for region in op.regions:
            is_isolated = op.has_trait(IsolatedFromAbove)
            _merge_equal_ops(region.block, ChainMap() if is_isolated else pure.new_child())
        effects = () if isinstance(op, graph.Primitive) else get_effects(op)
        if effects is None or any(x.kind is not MemoryEffectKind.READ for x in effects):
            loads.clear()
        elif op.results:
            first = (loads if effects else pure).setdefault(structure(op, op.operands), op)
            pairs = zip(first.regions, op.regions, strict=True)
            if first is not op and all(a.is_structurally_equivalent(b) for a, b in pairs):
                replace(op, first.results)


def find(root: Operation | Block, kind: type[OpT]) -> list[OpT]:
    return [op for op in walk(root) if isinstance(op, kind)]


def inline(region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Build a copy of a region's ops here, and return what it yields."""
    mapping: dict[SSAValue, SSAValue] = {
        old: new.value for old, new in zip(region.block.args, arguments, strict=True)
    }
    copy_slice(list(region.ops)[:-1], mapping)
    return tensors(mapping.get(value, value) for value in graph.yielded(region))


def move(op: Operation) -> None:
    """Move an op to where ops are being built."""
    op.detach()
    scope.current().builder.insert(op)


def copy_slice(ops: Iterable[Operation], mapping: dict[SSAValue, SSAValue]) -> None:
    """Build copies of ops here. `mapping` renames the values they use, and gains their results."""
    for op in ops:
        scope.current().builder.insert(op.clone(mapping))


def remap(op: Operation, mapping: dict[SSAValue, SSAValue]) -> None:
    """Change the values that an op, and the ops within it, use."""
    for nested in op.walk():
        if any(value in mapping for value in nested.operands):
            nested.operands = [mapping.get(value, value) for value in nested.operands]
