"""Finds results that are an input with more rows, such as the key-value cache of a decoder.

The runtime can keep spare room behind such a result. When it comes back as the input, its rows are
where they belong already, and the program only adds the new ones.
"""

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph, pipeline
from ...dialects.attributes import info_of
from ...support import dims
from ...support.assumptions import Symbol, example, in_force, typical
from ...support.dtypes import TensorInfo
from ..contracts import REPLICATED, Pass
from ..rewriting import find


def _extended_stream(store: pipeline.StoreOp) -> pipeline.StreamOp | None:
    """The stream that begins a stored concat, if nothing else reads it."""
    concat = store.value.owner
    if not isinstance(concat, graph.ConcatOp) or not isinstance(concat.parent_op(), ModuleOp):
        return None
    load = concat.inputs[0].owner
    if not isinstance(load, pipeline.LoadOp) or not isinstance(
        load.memory.owner, pipeline.StreamOp
    ):
        return None
    is_whole = not (load.indices or store.indices) and store.parent is concat.parent
    is_private = all(x.has_one_use() for x in (load.result, load.memory, store.memory))
    grows = isinstance(info_of(load.result).shape[concat.axis.data], dims.Dim)
    return load.memory.owner if is_whole and is_private and grows else None


class AppendInPlace(Pass):
    name = "append-in-place"
    accepts, leaves = REPLICATED, REPLICATED

    def rewrite(self, op: ModuleOp) -> None:
        measured = {str(x) for measure in find(op, graph.MeasureOp) for x in measure.symbols.data}
        groups: dict[tuple[TensorInfo, TensorInfo], int] = {}
        taken: set[pipeline.StreamOp] = set()
        for store in find(op, pipeline.StoreOp):
            anchor, concat = store.memory.owner, store.value.owner
            if not isinstance(anchor, pipeline.AnchorOp) or not (stream := _extended_stream(store)):
                continue
            assert isinstance(concat, graph.ConcatOp)
            if stream in taken or measured & dims.symbols_in(concat.info.shape):
                continue
            taken.add(stream)
            # Caches of one shape grow together, so they share their two symbols.
            number = groups.setdefault((info_of(stream.result), concat.info), len(groups))
            # The name of a measured symbol has a second underscore, and an input's has no first.
            room, kept = f"_room{number}", f"_kept{number}"
            rows = concat.info.shape[concat.axis.data]
            in_force().symbols |= {room: Symbol(example(rows), typical(rows)), kept: Symbol(0, 0)}
            anchor.set(extends=stream.id.data, axis=concat.axis.data)
            anchor.set(room=dims.symbol(room), kept=dims.symbol(kept))
