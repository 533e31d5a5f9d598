"""Files of `torch.onnx.export(dynamo=True)`.

The graph's signature lists the parameters and buffers. An initializer that was computed from others
says from which, and each node names the call of an ATen op that it came from, with the arguments.
Equal initializers are stored once, so only that call tells what an input of a node stands for.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx

from ..files import protos
from .exporter import Exporter
from .parts import unshare_parts
from .reads import RECURRENT, Graph, Kind, Origin, Read

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_CALL = "pkg.torch.onnx.fx_node"
_SCOPES = "pkg.torch.onnx.name_scopes"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_PLACEHOLDERS = (
    r"(?P<name>\w+): (?P<kind>[A-Z_]+) target='(?P<target>[^']*)'",
    r"InputKind\.(?P<kind>\w+): \d+>, arg=\w+\(name='(?P<name>\w+)'\), target='(?P<target>[^']*)'",
)
"""A line of the signature, and the form that PyTorch 2.7 and earlier gave it."""

_WEIGHT_AND_BIAS = {1: 1, 2: 2}
_ARGUMENTS: dict[tuple[str, str], dict[int, int]] = {
    ("addmm", "Gemm"): {1: 2, 2: 0},
    ("linear", "Gemm"): _WEIGHT_AND_BIAS,
    ("linear", "MatMul"): {1: 1},
    ("linear", "Add"): {1: 2},
    ("conv", "Conv"): _WEIGHT_AND_BIAS,
    ("conv", "ConvTranspose"): _WEIGHT_AND_BIAS,
    ("layer_norm", "LayerNormalization"): _WEIGHT_AND_BIAS,
    ("instance_norm", "InstanceNormalization"): _WEIGHT_AND_BIAS,
    ("batch_norm", "BatchNormalization"): {1: 1, 2: 2, 3: 3, 4: 4},
    **{("batch_norm", op): {2: 2} for op in ("Conv", "ConvTranspose", "Gemm")},
    ("group_norm", "GroupNormalization"): _WEIGHT_AND_BIAS,
    ("group_norm", "InstanceNormalization"): {},
    ("group_norm", "Mul"): {1: 1},
    ("group_norm", "Add"): {1: 2},
    ("lstm", "LSTM"): {5: 1, 6: 2},
    ("gru", "GRU"): {5: 1},
    ("rnn", "RNN"): {5: 1},
}
"""For part of an ATen op's name and an ONNX op, the tensor argument that each input comes from."""
_FILLS = ("zeros", "ones", "full", "new_", "scalar_tensor", "lift_fresh")
_REPEATS = ("expand", "repeat", "embedding", "index")
_PARTS = ("getitem", "slice", "select")


class _Call(NamedTuple):
    name: str
    op: str
    tensors: list[str]
    """The arguments that are tensors, by their names in the exported program."""


def _call_of(node: onnx.NodeProto) -> _Call | None:
    text = protos.metadata(node).get(_CALL, "")
    found = re.match(r"%(\w+) .*?target=torch\.ops\.\w+\.(\w+)[^\]]*\](.*)", text, re.DOTALL)
    return found and _Call(found[1], found[2], re.findall(r"%(\w+)", found[3]))


def _arguments(call: _Call, node: onnx.NodeProto) -> dict[int, int] | None:
    for (part, op_type), numbers in _ARGUMENTS.items():
        if op_type == node.op_type and part in call.op:
            return numbers
    is_the_same_op = node.op_type.lower() == {"cat": "concat"}.get(call.op, call.op)
    return {position: position for position in range(len(node.input))} if is_the_same_op else None


def _was_training_batch_norm(node: onnx.NodeProto) -> bool:
    call = _call_of(node)
    is_norm = call is not None and call.op == "_native_batch_norm_legit_functional"
    return is_norm and ", True, " in protos.metadata(node)[_CALL]


class Dynamo(Exporter):
    @staticmethod
    def wrote(model: onnx.ModelProto) -> bool:
        return _SIGNATURE in protos.metadata(model.graph)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        main = graph.contents.proto.graph
        signature = protos.metadata(main)[_SIGNATURE]
        self._placeholders = {
            x["name"]: Origin(
                x["target"], Kind.PARAMETER if x["kind"] == "PARAMETER" else Kind.CONSTANT
            )
            for form in _PLACEHOLDERS
            for x in re.finditer(form, signature)
        }
        self._kinds = dict(self._placeholders.values())
        notes = ((x.name, protos.metadata(x)) for x in main.value_info)
        self._folded = {
            name: re.findall("'([^']*)'", note[_FOLDED_FROM])
            for name, note in notes
            if _FOLDED_FROM in note
        }
        self._merged_away = set(self._kinds).difference(graph.weights, *self._folded.values())
        self._layers: defaultdict[str, list[str]] = defaultdict(list)
        """The nodes that each call of a recurrent module became."""
        for node in graph.nodes:
            if node.op_type in RECURRENT and (call := _call_of(node)):
                self._layers[call.name].append(node.name)

    def restore(self) -> dict[str, str]:
        for node in filter(_was_training_batch_norm, self.graph.nodes):
            self._restore_training_mode(node)
        self._restore_biases()
        split_from = unshare_parts(self.graph, self._intended)
        self._doubt_merged_layers(split_from)
        return split_from

    def _doubt_merged_layers(self, split_from: dict[str, str]) -> None:
        """A part that nothing reads went into a product that another layer now computes."""
        nodes = self.graph.contents.proto.graph.node
        read = {name for node in nodes for name in node.input}
        for node in nodes:
            if node.op_type == "Split" and node.input[0] in split_from and set(node.output) - read:
                self.doubts[node.input[0]] = (
                    f'it equals "{split_from[node.input[0]]}" and meets the same input, so the '
                    "exporter computes both layers' keys and values once: export with dynamo=False"
                )

    def _intended(self, read: Read, stored: str) -> str | None:
        """The parameter that a node's own module has in place of an equal one, which is stored."""
        call, own = _call_of(read.node), f"{self.module(read)}.{stored.rpartition('.')[2]}"
        given = (self._placeholders.get(x) for x in (call.tensors if call else ()))
        is_stored_one = any(x and x.name == stored for x in given)
        is_parameter = self._kinds.get(own) == self._kinds.get(stored) == Kind.PARAMETER
        return own if is_parameter and own in self._merged_away and not is_stored_one else None

    def _restore_training_mode(self, node: onnx.NodeProto) -> None:
        """The exporter drops a BatchNorm's new statistics as unused, and its mode with them."""
        if node.op_type == "BatchNormalization" and len(node.output) == 1:
            node.output.extend(f"{node.output[0]}_running_{x}" for x in ("mean", "variance"))
            for mode in (x for x in node.attribute if x.name == "training_mode"):
                mode.i = 1
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            reason = (
                f'the exporter folded "{self.module(Read(node, 0))}" into it, though that is a '
                "BatchNorm in training mode: export with optimize=False, or call eval() first"
            )
            self.doubts |= dict.fromkeys(node.input[1:], reason)

    def _restore_biases(self) -> None:
        """A bias that is all zeros was left out."""
        contents = self.graph.contents
        for node in self.graph.nodes:
            if node.op_type not in ("Gemm", "Conv", "ConvTranspose") or len(node.input) != 2:
                continue
            bias = self._placeholders.get(self._argument(Read(node, 2)) or "")
            weight = contents.initializers.get(node.input[1])
            if bias and bias.kind == Kind.PARAMETER and weight is not None and weight.ndim > 1:
                if bias.name not in contents.initializers:
                    contents.add(bias.name, np.zeros(_outputs(node, weight), weight.dtype))
                node.input.append(bias.name)

    def origin(self, read: Read) -> Origin:
        own, call = self._stored_origin(read), _call_of(read.node)
        if call is None:
            return own
        argument = self._argument(read)
        if argument in self._placeholders:
            return self._placeholders[argument]
        if read.tensor in call.tensors or not self.graph.is_uniform(read.tensor):
            return own
        # Ones or zeros, which may be in place of any others.
        node, position = read
        if node.op_type in RECURRENT and position <= 3:
            layer = self._layers[call.name].index(node.name)
            return own._replace(name=f"{self.module(read)} {layer} {position}")
        if argument and not argument.startswith(_FILLS) and argument not in self.graph.producers:
            line = protos.metadata(node).get("pkg.torch.onnx.stack_trace", "")
            site = argument if argument.startswith(_PARTS) else f"{call.op} {position} {line}"
            return own._replace(name=f"{self.module(read)} {site}")
        has_parameters = not self._placeholders.keys().isdisjoint(call.tensors)
        if has_parameters and _arguments(call, node) is None:
            return own
        return Origin(read.tensor, Kind.CONSTANT)

    def name_for(self, read: Read) -> str:
        name = self.origin(read).name
        return name if name in self._kinds and read.tensor not in self._folded else read.tensor

    def module(self, read: Read) -> str:
        scopes = protos.metadata(read.node).get(_SCOPES, "")
        return ["", *re.findall("'([^']*)'", scopes)[:-1]][-1]

    def may_be_copy(self, copy: str, source: str) -> bool:
        mine, theirs = ({self.origin(x) for x in self.graph.reads[w]} for w in (copy, source))
        return copy not in self._kinds and not mine.isdisjoint(theirs)

    def padding_row(self, read: Read) -> int | None:
        text = protos.metadata(read.node).get(_CALL, "")
        found = re.search(r"aten\.embedding\.default\]\(args = \(%\w+, %\w+, (\d+)", text)
        return found and int(found[1])

    def repeated_parameter(self, weight: str) -> str | None:
        steps = [weight, *self._folded.get(weight, ())]
        parameters = [x for x in steps[1:] if self._kinds.get(x) == Kind.PARAMETER]
        repeats = any(x.startswith(_REPEATS) and x not in self._kinds for x in steps)
        return parameters[0] if repeats and len(parameters) == 1 else None

    def _argument(self, read: Read) -> str | None:
        """What the call was given in place of an input, as far as that can be told."""
        node, position = read
        if (call := _call_of(node)) is None:
            return None
        if (numbers := _arguments(call, node)) is not None:
            number = numbers.get(position, len(call.tensors))
            return call.tensors[number] if number < len(call.tensors) else None
        stored = self.graph.contents.initializers
        weights = [x for x in node.input if x in stored and stored[x].dtype.kind not in "biu"]
        given = [name for name in call.tensors if name in self._placeholders]
        if len(weights) == len(given) == 1 and stored[weights[0]].ndim:
            return given[0]
        return next(iter(call.tensors), None) if position == 0 else None

    def _stored_origin(self, read: Read) -> Origin:
        """Going by the initializer, which is that of the first of the tensors that were merged."""
        name = read.tensor
        sources = [x for x in (name, *self._folded.get(name, ())) if x in self._kinds]
        if read.node.op_type in RECURRENT and read.position <= 3:
            # The first state is listed among their sources, because its size went into them.
            sources = [x for x in sources if re.search("(weight|bias)_[ih]h", x)] or sources
        if parameters := [x for x in sources if self._kinds[x] == Kind.PARAMETER]:
            # In a clone of a module, the parameter has the same name.
            clones = (f"{self.module(read)}.{x.rpartition('.')[2]}" for x in parameters)
            here = [x for x in clones if x in self._merged_away and name in self._folded]
            return Origin("+".join(here or parameters), Kind.PARAMETER)
        return Origin(name, Kind.CONSTANT if sources or name in self._folded else Kind.UNKNOWN)


def _outputs(node: onnx.NodeProto, weight: np.ndarray) -> int:
    """How many features or channels a layer gives."""
    settings = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type == "Conv" or settings.get("transB"):
        return weight.shape[0]
    return weight.shape[1] * settings.get("group", 1)
