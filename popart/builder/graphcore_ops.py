"""The `aiGraphcore` methods of `Builder`. What the ops compute is in `frontend/graphcore`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..arguments import checked, generated_method, parameter
from ..config.debug import Named, name_of
from ..config.replica_groups import CommGroup
from ..enums import CollectiveOperator, Numbered, ReductionType, ScatterReduction
from ..errors import popart_exception
from ..files.models import GRAPHCORE
from ..lowering.nodes import COMM_GROUP, DITHERING, MEMORY, PARTIALS
from ..tensorinfo import data_type_named, to_onnx
from .annotations import Annotations
from .core import BuilderCore
from .node_checks import check_multiconv, check_window

Ids = Sequence[str]
Ints = Sequence[int]
MANY = 2**31
_MEAN = ReductionType, ReductionType.Mean

_RENAMED = {"outputFullSequence": "output_full_sequence", "lambda_": "lambda"}
_REDUCTIONS: dict[Numbered, str] = {
    **{member: member.name for member in ReductionType},
    **{member: member.name.lower() for member in ScatterReduction},
    ReductionType.NoReduction: "None",
    ScatterReduction.NoReduction: "none",
}


def _stored(value: Any) -> Any:
    if isinstance(value, Numbered):
        return _REDUCTIONS.get(value, value.value)
    if isinstance(value, Annotations):
        return value.core
    return list(value) if isinstance(value, tuple) else value


def _op(
    op_type: str,
    inputs: int | range = 1,
    *,
    outputs: int = 1,
    fixed: dict[str, int] | None = None,
    method: str = "",
    context: str = "debugContext",
    **attributes: Any,
) -> Callable[..., Any]:
    """A method that stores each argument as the attribute of that name.

    An attribute is given as its type if it is required, or else as its type and default.
    """
    specs = {"args": Ids, **attributes, context: (Named, "")}
    parameters = [parameter(x, *y if isinstance(y, tuple) else [y]) for x, y in specs.items()]

    def add(self: Any, given: dict[str, Any]) -> str | list[str]:
        stored = {_RENAMED.get(name, name): given[name] for name in attributes} | (fixed or {})
        ids = self._add(op_type, given["args"], inputs, stored, given[context], outputs)
        return ids[0] if outputs == 1 else ids

    doc = f"Add a {op_type} op to the model."
    return generated_method(method or op_type.lower(), doc, parameters, add)


def _collective(op_type: str) -> Callable[..., str]:
    def add(
        self: Any,
        args: Ids,
        collectiveOperator: CollectiveOperator | None = None,
        commGroup: CommGroup | None = None,
        debugContext: Named = "",
    ) -> str:
        group = commGroup and [commGroup.type.value, commGroup.replicaGroupSize]
        attributes = {"__collectiveOperator": collectiveOperator, COMM_GROUP: group}
        return self._add(op_type, args, 1, attributes, debugContext)[0]

    add.__name__ = op_type.lower()
    return checked(add)


def _completed(key: str, sets: Sequence[Ints], shapes: list[list[Any]]) -> Sequence[Ints]:
    """With the default for each convolution that is given no values, if any is given some."""
    if all(sets) or not any(sets):
        return sets
    if any(x is None for x, _ in shapes):
        raise popart_exception(f"For MultiConv, {key} must be given for every convolution or none")
    default = [0, 0] if key.lower().endswith("pads") else [1]
    return [own or default * (len(x) - 2) for own, (x, _) in zip(sets, shapes, strict=True)]


class AiGraphcore:
    version = 1

    def __init__(self, core: BuilderCore) -> None:
        self._core = core

    def _add(
        self,
        op_type: str,
        args: Ids,
        inputs: int | range,
        attributes: dict[str, Any],
        context: Named,
        outputs: int = 1,
    ) -> list[str]:
        return self._core.add_node(
            op_type,
            args,
            {name: _stored(value) for name, value in attributes.items()},
            context,
            domain=GRAPHCORE,
            version=self.version,
            outputs=outputs,
            input_counts=range(inputs, inputs + 1) if isinstance(inputs, int) else inputs,
        )

    # Losses

    identityloss = _op("IdentityLoss", reduction=_MEAN)
    l1loss = _op("L1", method="l1loss", lambda_=float, reduction=_MEAN)
    nllloss = _op(
        "Nll",
        2,
        method="nllloss",
        reduction=_MEAN,
        ignoreIndex=(int | None, None),
        inputIsLogProbability=(bool, False),
    )

    @checked
    def ctcloss(
        self,
        args: Ids,
        reduction: ReductionType = ReductionType.Mean,
        blank: int = 0,
        outDataType: str = "UNDEFINED",
        zeroInfinity: bool = False,
        debugContext: Named = "",
    ) -> str:
        attributes = {
            "reduction": reduction,
            "blank": blank,
            "outDataType": to_onnx(data_type_named(outDataType)),
            "zeroInfinity": zeroInfinity,
        }
        return self._add("Ctc", args, 4, attributes, debugContext, 2)[0]

    # Elementwise and shape ops

    gelu, geluerf, swish, expm1, log1p = map(_op, ("Gelu", "GeluErf", "Swish", "Expm1", "Log1p"))
    detach, nop, round, nearbyint = map(_op, ("Detach", "Nop", "Round", "NearbyInt"))
    atan2, fmod, remainder = _op("Atan2", 2), _op("Fmod", 2), _op("Remainder", 2)
    bitwisenot, bitwiseand = _op("BitwiseNot"), _op("BitwiseAnd", 2)
    bitwiseor, bitwisexor = _op("BitwiseOr", 2), _op("BitwiseXor", 2)
    bitwisexnor = _op("BitwiseXnor", 2)
    scale = _op("Scale", scale=float)
    scaledadd = _op("ScaledAdd", range(2, 5), scale0=(float, 1.0), scale1=(float, 1.0))
    incrementmod = _op("IncrementMod", increment=float, modulus=float)
    slice = _op("Slice", ends=Ints, starts=Ints, axes=(Ints, ()))
    reverse = _op("Reverse", dimensions=Ints)
    depthtospace = _op("DepthToSpace", blocksize=int, mode=(str, "DCR"))
    tensorremap = _op("TensorRemap", context="debugPrefix", remap_type=(int, 0))

    @checked
    def reshape(self, args: str, shape: Ints, debugContext: Named = "") -> str:
        return self._add("Reshape", [args], 1, {"shape": shape}, debugContext)[0]

    @checked
    def subsample(self, args: Ids, strides: Ints, debugContext: Named = "") -> str:
        if 0 in strides:
            raise popart_exception(f"Strides invalid. 0 stride at index {strides.index(0)}")
        return self._add("Subsample", args, 1, {"strides": strides}, debugContext)[0]

    @checked
    def init(
        self,
        shape: Ints,
        data_type: int,
        init_type: int,
        batch_axis: int | Named = -1,
        debugContext: Named = "",
    ) -> str:
        """`batch_axis` may be left out even where a name follows."""
        if not isinstance(batch_axis, int):
            batch_axis, debugContext = -1, batch_axis
        attributes = {"shape": shape, "data_type": data_type, "init_type": init_type}
        attributes |= {"batch_axis": batch_axis, "tensor_type": 0}
        return self._add("Init", [], 0, attributes, debugContext)[0]

    # Layers

    groupnormalization = _op(
        "GroupNormalization", 3, outputs=3, num_groups=int, epsilon=(float, 1e-5)
    )
    lstm = _op("LSTM", range(2, 6), outputs=2, outputFullSequence=(int, 1))
    shapeddropout = _op("ShapedDropout", shape=Ints, ratio=(float, 0.5))
    normalize_image = _op("NormalizeImage", 3, method="normalize_image", scale=(float, 1.0))

    @checked
    def batchnormalization(
        self,
        args: Ids,
        num_outputs: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        debugContext: Named = "",
    ) -> list[str]:
        if not 1 <= num_outputs <= 5:
            raise popart_exception(
                f"BatchNormalization has an invalid number of outputs {num_outputs}"
            )
        attributes = {"epsilon": epsilon, "momentum": momentum, "unbiased_variance": 0}
        return self._add("BatchNormalization", args, 5, attributes, debugContext, num_outputs)

    @checked
    def multiconv(
        self,
        args: Sequence[Ids],
        dilations: Sequence[Ints] = (),
        inDilations: Sequence[Ints] = (),
        pads: Sequence[Ints] = (),
        outPads: Sequence[Ints] = (),
        strides: Sequence[Ints] = (),
        availableMemoryProportions: Sequence[float] = (),
        partialsTypes: Sequence[str] = (),
        planType: str | None = None,
        perConvReservedTiles: int | None = None,
        cycleBackOff: float | None = None,
        enableConvDithering: Ints = (),
        debugContext: Named = "",
    ) -> list[str]:
        geometry = {"strides": strides, "pads": pads, "outPads": outPads}
        geometry |= {"dilations": dilations, "inDilations": inDilations}
        hints = {
            "availableMemoryProportions": availableMemoryProportions,
            "partialsTypes": partialsTypes,
            "enableConvDithering": enableConvDithering,
        }
        check_multiconv(name_of(debugContext), args, geometry | hints)
        shapes = [[self._core.known.shape(id) for id in conv[:2]] for conv in args]
        for number, (x, weights) in enumerate(shapes):
            own = {key: list(sets[number]) for key, sets in geometry.items() if sets}
            if x is not None:
                check_window(x[2:], (weights or [])[2:], own)
        geometry = {key: _completed(key, sets, shapes) for key, sets in geometry.items()}
        lists = {name: [n for values in sets for n in values] for name, sets in geometry.items()}
        lists.update(zip((MEMORY, PARTIALS, DITHERING), hints.values(), strict=True))
        attributes = {name: values or None for name, values in lists.items()} | {
            "numConvs": len(args),
            "planType": planType,
            "perConvReservedTiles": perConvReservedTiles,
            "cycleBackOff": cycleBackOff,
        }
        inputs = [id for conv in args for id in [*conv, ""][:3]]
        return self._add("MultiConv", inputs, range(2, MANY), attributes, debugContext, len(args))

    # Indexing, sorting and segments

    dynamicslice = _op("DynamicSlice", range(2, 4), axes=Ints, sizes=Ints, noOverlap=(int, 0))
    dynamicupdate = _op("DynamicUpdate", 3, axes=Ints, sizes=Ints, noOverlap=(int, 0))
    dynamicadd = _op("DynamicAdd", 3, axes=Ints, sizes=Ints)
    dynamiczero = _op("DynamicZero", 2, axes=Ints, sizes=Ints)
    scatterreduce = _op(
        "ScatterReduce",
        range(2, 4),
        fixed={"group_size": 1},
        axis_size=int,
        axis=(int, -1),
        reduction=(ScatterReduction, ScatterReduction.Sum),
        enable_index_broadcast=(int, 1),
    )
    groupedscatterreduce = _op(
        "ScatterReduce",
        range(2, 4),
        method="groupedscatterreduce",
        axis_size=int,
        axis=(int, -1),
        reduction=(ScatterReduction, ScatterReduction.Sum),
        group_size=(int, 1),
        enable_index_broadcast=(int, 1),
    )
    groupedgather = _op("GroupedGather", 2, axis=(int, 0), group_size=(int, 1))
    reducemedian = _op("ReduceMedian", outputs=2, axes=(Ints | None, None), keepdims=(int, 1))
    sort = _op("Sort", outputs=2, axis=(int, -1), descending=(int, 0), stable=(int, 0))
    bucketize = _op("Bucketize", 2, right=(int, 0))
    sequenceslice = _op("SequenceSlice", 5, zeroUnused=(int, 0))
    ctcbeamsearchdecoder = _op(
        "CtcBeamSearchDecoder",
        2,
        outputs=3,
        context="debug_context",
        blank=(int, 0),
        beam_width=(int, 100),
        top_paths=(int, 1),
    )
    splinebasis = _op("SplineBasis", 3, outputs=2, degree=(int, 1))
    splineweighting = _op("SplineWeighting", 4)

    # Calls, state, side effects and collectives

    copyvarupdate = _op("CopyVarUpdate", 2)
    replicatedallreduce = _collective("ReplicatedAllReduce")
    replicatedreducescatter = _collective("ReplicatedReduceScatter")

    @checked
    def call(
        self,
        args: Ids,
        num_outputs: int,
        callee: Annotations,
        debugName: Named = "",
        debugContext: Named = "",
    ) -> list[str]:
        name, graph = name_of(debugName or debugContext), callee.core.graph
        sides = ("inputs", len(args), len(graph.input)), ("outputs", num_outputs, len(graph.output))
        for side, given, expected in sides:
            if given != expected:
                raise popart_exception(
                    f"For CallOp '{name}', number of {side} ({given}) does not match that of the "
                    f"callee subgraph ({expected})"
                )
        attributes = {"callee": callee, "num_outputs": num_outputs}
        return self._add("Call", args, len(args), attributes, name, num_outputs)

    packedDataBlock = _op(
        "PackedDataBlock",
        range(5, MANY),
        method="packedDataBlock",
        context="debugName",
        maxSequenceLengths=Ints,
        resultSize=int,
        callbackBatchSize=int,
        callback=Annotations,
    )

    @checked
    def printtensor(
        self,
        args: Ids,
        print_gradient: int = 1,
        debugContext: Named = "",
        title: str = "",
        summariseThreshold: int = 1000,
        edgeItems: int = 3,
        maxLineWidth: int = 75,
        digits: int = 8,
        floatFormat: int = 0,
        separator: str = " ",
        openBracket: str = "[",
        closeBracket: str = "]",
    ) -> str:
        marks = {"separator": separator, "openBracket": openBracket, "closeBracket": closeBracket}
        if any(len(mark) != 1 for mark in marks.values()):
            raise ValueError("The separator and each bracket must be one character")
        attributes = {
            "print_gradient": print_gradient,
            "title": title,
            "summariseThreshold": summariseThreshold,
            "edgeItems": edgeItems,
            "maxLineWidth": maxLineWidth,
            "digits": digits,
            "floatFormat": floatFormat,
            **{name: ord(mark) for name, mark in marks.items()},
        }
        return self._add("PrintTensor", args, 1, attributes, debugContext)[0]

    @checked
    def abort(self, args: Ids = (), debugContext: Named = "") -> None:
        self._add("Abort", args, range(2), {}, debugContext, 0)
