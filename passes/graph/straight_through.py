"""The straight-through gradient, which crosses quantised integers ("codes") as if they were floats.

It enters integers only at a `graph.custom_gradient` from floats, which is how quantisation is
imported. A plain cast to an integer has no gradient, as in PyTorch.
"""

from collections.abc import Collection, Iterable

from xdsl.ir import Operation, SSAValue

from ...dialects import graph, scope
from ...dialects.attributes import info_of, tensor_type
from ...dialects.tensor import Tensor
from ...support.dtypes import FLOATS, INTEGERS


def find_codes(ops: Iterable[Operation], outer: Iterable[SSAValue] = ()) -> set[SSAValue]:
    """The integers that are made from quantised floats. `outer` are those from before the ops."""
    found = set(outer)
    _add_codes(ops, found)
    return found


def _add_codes(ops: Iterable[Operation], found: set[SSAValue]) -> None:
    for op in ops:
        integers = [y for y in op.results if info_of(y).dtype in INTEGERS]
        if not integers or isinstance(op, graph.ArgsortOp | graph.StopGradientOp):
            continue
        if isinstance(op, graph.CustomGradientOp):
            if any(x in found or info_of(x).dtype in FLOATS for x in op.inputs):
                found.update(integers)
        elif not found.isdisjoint(op.operands):
            found.update(integers)
        else:
            for region in op.regions:
                _add_codes(region.ops, found)
                pairs = zip(op.results, graph.yielded(region), strict=True)
                found.update(y for y, inner in pairs if inner in found)


def on_floats(op: Operation, codes: Collection[SSAValue]) -> Operation | None:
    """A copy of an integer op that works on floats, to take the gradient of in its place.

    There is none if the op reads their bits, takes them for indices or drops a remainder.
    """
    indices = op.indices if isinstance(op, graph.GatherOp | graph.ScatterOp) else None
    is_inexact = type(op) in (graph.ARITHMETIC["div"], graph.ARITHMETIC["rem"])
    if not isinstance(op, graph.Primitive) or is_inexact or any(x is indices for x in codes):
        return None

    def converted(x: Tensor) -> SSAValue:
        is_number = x.dtype in INTEGERS and x.value is not indices
        return (x.cast(x.info.gradient.dtype) if is_number else x).value

    result = op.info.gradient
    settings = {"to": result.dtype.name} if isinstance(op, graph.CastOp) else op.settings
    operands = [converted(Tensor(x)) for x in op.operands]
    return scope.emit(type(op), operands, [tensor_type(result)], (), **settings)
