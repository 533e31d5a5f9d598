"""A table of faults in nodes, with PopART's messages. Programs compare those word for word."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace as Case
from typing import NamedTuple

from benday.api.extend.rules import padded_index_shape

from ..errors import listed, popart_exception
from .nodes import identifier
from .op_checks import Op
from .op_variants import NEWEST_OPSET


class Faults(NamedTuple):
    op_types: str
    cases: Callable[[Op], Iterable[Case]]
    """What there is to check in a node, such as each of its dimensions."""
    messages: Sequence[tuple[Callable[[Case], object], str]]
    """In order: a condition, and a template over the case's fields, `op` and `opid`."""


def _whole(op: Op) -> Iterator[Case]:
    yield Case(x=op.at(0), inputs=op.inputs, get=op.get, opset=op.opset)


def _repeats(op: Op) -> Iterator[Case]:
    values, given = op.constant(1), op.inputs[1]
    first = next(((i, v) for i, v in enumerate(values or ()) if v < 0), (None, None))
    is_known = values is not None or op.can_work_out(given)
    yield Case(
        id=op.node.input[1], known=is_known, x=op.at(0), repeats=given, i=first[0], v=first[1]
    )


def _resizing(op: Op) -> Iterator[Case]:
    scales, sizes = (op.at(1), None) if op.opset < 11 else (op.at(2), op.at(3))
    counts = [x.size for x in (scales, sizes) if x is not None and x.size]
    yield Case(counts=counts, rank=op.inputs[0].rank, is_old=op.opset <= NEWEST_OPSET)


_RESIZE_MODES = {
    "mode": "nearest linear cubic",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil pytorch",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel "
    "align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize",
}


def _resize_modes(op: Op) -> Iterator[Case]:
    for name, known in _RESIZE_MODES.items():
        yield Case(what=name.replace("_", " "), mode=op.get(name), known=[None, *known.split()])


def _scanned(op: Op) -> Iterator[Case]:
    inputs = op.inputs[-op.get("num_scan_inputs", 1) :] if op.opset > 8 else []
    pairs = zip(inputs, op.get("scan_input_axes") or [0] * len(inputs), strict=False)
    lengths = [x.shape[axis] for x, axis in pairs if -x.rank <= axis < x.rank]
    return (Case(a=lengths[0], b=length) for length in lengths)


def _reversed(op: Op) -> Iterator[Case]:
    axes = op.get("dimensions", [])
    return (Case(d=d, rank=op.inputs[0].rank, count=axes.count(d)) for d in axes)


def _scattered(op: Op) -> Iterator[Case]:
    is_reducing, indices = op.node.op_type == "ScatterReduce", op.inputs[1]
    x, source = op.inputs[0], op.inputs[0 if is_reducing else 2]
    if -x.rank <= (axis := op.get("axis", -is_reducing)) < x.rank:
        shape, axis = indices.shape, axis % x.rank
        if is_reducing and indices.rank < x.rank:
            shape = padded_index_shape(shape, x.rank, axis, op.get("group_size", 1) > 1)
        exceeds = any(m > n for m, n in zip(shape, source.shape, strict=False))
        shapes = {"s": listed(indices.shape), "t": listed(source.shape)}
        yield Case(i=indices.rank, r=x.rank, exceeds=exceeds, axis=axis, **shapes)


def _recurrent(op: Op) -> Iterator[Case]:
    is_old = not op.node.domain and op.opset <= NEWEST_OPSET
    if not is_old or (weights := op.at(2)) is None or not weights.rank or op.inputs[0].rank != 3:
        return
    is_plain = op.node.op_type == "RNN" and op.get("direction") != "bidirectional"
    lengths = op.at(4) if op.node.op_type == "LSTM" else None
    yield Case(
        h=op.get("hidden_size", weights.shape[-1]),
        n=weights.shape[-1],
        activations=len(op.get("activations", [""])) if is_plain else 1,
        rank=1 if lengths is None else lengths.rank,
        shape=None if lengths is None else listed(lengths.shape),
        batch=listed(op.inputs[0].shape[1:2]),
    )


_SERIALISED = {
    "input_channels": ("input channels dim", 0, -2),
    "reducing_dim": ("reducing dimension", 0, -1),
    "output_channels": ("output channels dim", 1, -1),
}
"""What each mode is called, and the operand and axis that it cuts."""


def _serialised(op: Op) -> Iterator[Case]:
    mode = op.get("__serialize_matmul_mode")
    if mode in _SERIALISED and op.config.options.enableSerializedMatmuls:
        what, side, axis = _SERIALISED[mode]
        x = op.inputs[side]
        size = x.shape[axis] if x.rank > 1 or (x.rank and mode == "reducing_dim") else 1
        yield Case(factor=op.get("__serialize_matmul_factor", 0), what=what, size=size, mode=mode)


# fmt: off
FAULTS = [
    Faults("Tile", _repeats, [
        (lambda c: not c.known, "The 'Repeats' Tensor `{id}' must be of type Constant"),
        (lambda c: c.repeats.rank != 1,
         "'Repeats' tensor `{id}' should be rank 1 in TileOp constructor"),
        (lambda c: c.repeats.size != c.x.rank,
         "'Repeats' tensor `{id}' should have one element for each dimension of the data tensor"),
        (lambda c: c.v, "'Repeats' tensor `{id}' has invalid value `{v}' at index {i}"),
    ]),
    Faults("Sum Mean Max Min", _whole, [
        (lambda c: c.opset < 8 and any(y.info != c.x.info for y in c.inputs),
         "Inputs to {opid} do not all the same type & shape, with opid.version = 6"),
    ]),
    Faults("Resize", _resizing, [
        (lambda c: len(c.counts) > 1,
         "Resize op has inputs for `sizes` and `scales`. Only one of these tensors should be "
         "present. If `sizes` is needed, please pass an empty string as the name of `scales` in "
         "the input list ( resize([X, roi, '', sizes]) ). If the proto is not generated from the "
         "PopART Builder, please confirm that only one of the two tensors shall have data."),
        (lambda c: not c.counts,
         "Resize op has no input for `size` or `scales`. One of these tensors must have data."),
        (lambda c: c.is_old and c.counts != [c.rank],
         "The number of dimensions of the resize op scales ({counts[0]}) must match the number of "
         "dimensions of the input ({rank})"),
    ]),
    Faults("Resize", _resize_modes, [
        (lambda c: c.mode not in c.known, "Unrecognised resize {what} {mode}"),
    ]),
    Faults("Scan", _scanned, [
        (lambda c: c.a != c.b,
         "[ScanOp] Number of iterations required by the inputs do not match: {a} {b}"),
    ]),
    Faults("Reverse", _reversed, [
        (lambda c: c.d < 0,
         "ReverseOp '{op}' invalid dimension '{d}'. Only positive dimensions are supported"),
        (lambda c: c.d >= c.rank,
         "ReverseOp '{op}' invalid dimension '{d}' for input tensor of rank {rank}"),
        (lambda c: c.count > 1,
         "Dimension {d} appears multiple times in the list of dimensions of ReverseOp '{op}'"),
    ]),
    Faults("Scatter ScatterElements ScatterReduce", _scattered, [
        (lambda c: c.i > c.r,
         "Invalid rank for indices input. Indices rank {i} must be <= data input rank {r}."),
        (lambda c: c.exceeds,
         "Failed to expand 'indices' shape {s} to match 'src' shape {t} using reduction axis = "
         "{axis}."),
    ]),
    Faults("RNN GRU LSTM", _recurrent, [
        (lambda c: c.h != c.n,
         "hidden_size attribute passed to {op} ({h}) does not match hidden size calculated from "
         "recurrenceWeights tensor ({n})."),
        (lambda c: c.activations != 1,
         "{op} only supports 1 activation, {activations} were specified"),
        (lambda c: c.rank != 1, "Invalid rank for sequence length tensor : {rank} != 1"),
        (lambda c: c.shape not in (None, c.batch),
         "Incorrect sequence len shape : {shape} != {batch}"),
    ]),
    Faults("MatMul", _serialised, [
        (lambda c: c.factor <= 0,
         "Invalid serialisation factor {factor}. Serialisation factor must be a non-zero positive "
         "integer."),
        (lambda c: c.size % c.factor,
         "Invalid serialisation factor {factor} for {what} {size}. {mode} dim should be a multiple "
         "of the serialisation factor "),
    ]),
]
# fmt: on


def check_faults(op: Op) -> None:
    for _, cases, messages in (x for x in FAULTS if op.node.op_type in x.op_types.split()):
        for case in cases(op):
            for template in (text for holds, text in messages if holds(case)):
                opid = identifier(op.node, op.opsets)
                raise popart_exception(template.format(op=op, opid=opid, **vars(case)))
