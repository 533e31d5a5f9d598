"""Imports the whole model once, to find its faults, each tensor's type and where gradients flow."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

import onnx

from benday import BendayError, UnsupportedError
from benday.api.extend import steps
from benday.api.extend.models import dependents, nested, node_reads
from benday.api.extend.rules import DataDependentShape, Importer, ImportMode, Names, rule_for
from benday.api.extend.tensors import DTYPES, FLOATS, Tensor

from ..config.configuration import Configuration
from ..errors import popart_exception
from ..tensorinfo import data_type_of
from .integer_gradients import IntegerPaths
from .nodes import PRODUCTS, all_nodes, identifier, node_schema, printed, read_by_gradient
from .op_checks import Op, check_op
from .op_faults import check_faults
from .op_variants import NEWEST_OPSET, MissingKernels, rules_for
from .session_model import SessionModel

_READ_WHEN_COMPILING = frozenset(
    [
        *("Reshape", "Slice", "Tile", "Expand", "Pad", "TopK", "OneHot", "Resize", "Upsample"),
        *("Clip", "CumSum", "Split", "Squeeze", "Unsqueeze", "ReduceSum", "Loop", "Call"),
    ]
)
"""Ops whose inputs, past the first, may be integer initializers in a training session."""

_ENDS_GRADIENT = ("Detach", "Nop", "RandomNormalLike", "RandomUniformLike", "EyeLike")
_MAY_IGNORE_INPUT = ("Gemm", "Pow", "If", "Loop", "Pad")
"""Ops that do not read an input at all, for some values of their attributes and constants."""

_LOWERED_BY_PATTERN = ("Cos", "Sin", "Exp", "Log", "Sqrt", "Reciprocal")
"""Ops whose gradient PopART can only run once a pattern has rewritten it."""


def _draws(node: onnx.NodeProto) -> bool:
    return any(x.op_type.startswith(("Random", "Multinomial", "Bernoulli")) for x in nested(node))


def import_mode(
    model: SessionModel,
    config: Configuration,
    watched: Collection[str],
    missing: MissingKernels | None = None,
) -> ImportMode:
    op_types = {*PRODUCTS, *(node.op_type for node in all_nodes(model.network.nodes))}
    return ImportMode(
        follows_variables=False,
        variables=frozenset(model.variables),
        watched=frozenset(watched),
        stateful=bool(model.variables),
        replicas=config.replicas,
        half_partials=frozenset(x for x in op_types if config.partials(x).lower() == "half"),
        rounds_every_op=True,
        rules=rules_for(model.network, config, [] if missing is None else missing),
    )


def _require_popart_types(values: Iterable[object]) -> None:
    if not all(isinstance(x, Tensor) and x.dtype in DTYPES for x in values):
        raise UnsupportedError(
            "sequences, strings, FLOAT8 and narrower types have no implementation"
        )


class _CheckingImporter(Importer):
    def __init__(self, model: SessionModel, config: Configuration) -> None:
        self.missing_kernels: MissingKernels = []
        mode = import_mode(model, config, config.anchored_gradients, self.missing_kernels)
        super().__init__(model.network, model.inputs, mode)
        self.config = config

    def import_node(self, node: onnx.NodeProto, names: Names) -> None:
        op = Op(node, [self.read(x, names) for x in node.input if x], self.opsets, self.config)
        check_faults(op)
        check_op(op)
        try:
            super().import_node(node, names)
            _require_popart_types(names[x] for x in node.output if x)
        except DataDependentShape:
            raise popart_exception(self._not_constant(op, names)) from None
        except BendayError as error:
            if isinstance(error, UnsupportedError) and not rule_for(node, self.opsets, {}):
                raise popart_exception(
                    f"No class for {identifier(node, self.opsets)}. Benday has no such op, "
                    "and does not load C++ custom ops"
                ) from None
            raise popart_exception(f"{error.__cause__ or error}, in {op}") from None
        if self.config.trains and names is self.names:
            # Each name needs a value of its own, to tell which of them a gradient reaches.
            varying = [x for x in node.output if x and names[x].constant is None]
            names.update({name: steps.watch(names[name]) for name in varying})

    def _not_constant(self, op: Op, names: Names) -> str:
        inputs, schema = op.node.input, node_schema(op.node, self.opsets)
        varying = (i for i, x in enumerate(inputs) if i and x and names[x].constant is None)
        position = 0 if op.node.op_type == "Loop" else next(varying, 0)
        formal = schema.inputs[position].name if schema and position < len(schema.inputs) else ""
        return (
            f"Need the value of the {identifier(op.node, self.opsets)} input "
            f"'{formal or inputs[position]}' to determine the output shape, but was unable "
            "because [Tensor::getDataViaGraphTraversal] Could not work out tensor data for "
            f"{inputs[position]}."
        )


class ModelAnalysis:
    def __init__(self, model: SessionModel, config: Configuration) -> None:
        self.model, self.config, self.network = model, config, model.network
        importer = _CheckingImporter(model, config)
        names = [*model.inputs, *model.weights, *self.network.constants, *self.network.producers]
        with importer.building():
            tensors = dict(zip(names, importer.load(names), strict=True))
        self.infos = {name: x.info for name, x in tensors.items()}
        self.constants = {name for name, x in tensors.items() if x.constant is not None}
        self.constants |= self.network.constants
        self.assigned = steps.assigned_names(importer)
        """The variables that nodes overwrite."""
        self._missing_kernels = importer.missing_kernels
        self.roots = [name for name in self._roots() if name in self.infos]
        """The tensors that the step computes. Nodes with an effect run too."""
        self._effects = [
            i
            for i, node in enumerate(self.network.nodes)
            if (rule := rule_for(node, self.network.opsets, {})) and rule.effect
        ]
        computed = self._computed()
        self.ops = {
            i: self.network.nodes[i]
            for i in self.network.needed(self.roots, self._effects)[0]
            if i in self._effects or i in computed
        }
        """The nodes that are neither pruned nor folded, by their position in the network."""
        self.integers = IntegerPaths(
            self.ops.values(), self.network.opsets, self.infos, config.loss
        )
        self.reached: set[str] = set()
        """The floats that have a gradient."""
        varying = {x: tensors[x] for x in tensors.keys() - self.constants | self.network.constants}
        for end in {config.loss, *self.integers.casts.values()} & tensors.keys() - self.constants:
            self.reached |= steps.with_gradient(tensors[end], varying)
        self.trained = [x for x in model.variables if x in self.reached - self.assigned]
        self.sources = list(filter(self.reached.__contains__, config.anchored_gradients))
        """The floats whose gradients are anchors."""
        self.differentiated = (
            dependents(self.ops.values(), self.trained + self.sources) & self.reached
        )
        """The tensors whose gradients the step computes."""

    def check_loss(self) -> None:
        """PopART looks at it only after the virtual graphs."""
        if (loss := self.config.loss) is not None:
            if loss not in self.infos:
                raise popart_exception(f"Could not find loss tensor '{loss}' in main graph tensors")
            if self.infos[loss].size != 1:
                raise popart_exception(f"Loss tensor, '{loss}', must be a scalar tensor")
        self._check_training()
        self._check_batch_axis()

    def _computed(self) -> set[int]:
        """The nodes that PopART would not fold, as it does constants of any size."""
        found: set[int] = set()
        varying = {*self.model.inputs, *self.model.variables, *self.config.anchored_gradients}
        for i, node in enumerate(self.network.nodes):
            is_source = node.op_type in ("Init", "Dropout", "ShapedDropout") or _draws(node)
            is_known = self.constants.issuperset(filter(None, node.output))
            if is_source or not (is_known or varying.isdisjoint(node_reads(node))):
                found.add(i)
                varying.update(node.output)
        return found

    def _roots(self) -> Iterator[str]:
        yield from filter(None, [self.config.loss, *self.config.flow.anchors()])
        yield from (*self.config.anchored_restores, *self.config.anchored_stashes)
        ends = [self.config.loss] if self.config.loss else self.config.flow.anchors()
        if not self.infos.keys() >= {*ends}:  # That is reported after the faults of placement.
            yield from self.network.producers
        for node in self.network.nodes:
            if node.op_type == "BatchNormalization" and self.assigned.intersection(node.input):
                yield node.output[0]

    def printed_gradients(self) -> list[str]:
        inputs = (node.input[0] for node in self.ops.values() if node.op_type == "PrintTensor")
        return [name for name in inputs if name in self.reached]

    @cached_property
    def vanishing(self) -> set[str]:
        """The tensors whose gradient is zero: importing folded away their path to the loss."""
        losses = (x for x in [self.config.loss] if x and self.infos[x].dtype in FLOATS)
        flowing = {*self.reached, *losses}
        for node in reversed(self.network.nodes):
            outputs = flowing.intersection(node.output)
            if not outputs or node.op_type in _ENDS_GRADIENT:
                continue
            reads = [x for x in node_reads(node) if self.infos[x].dtype in FLOATS]
            is_empty = not all(self.infos[x].size for x in (*reads, *outputs))
            if is_empty or node.op_type in _MAY_IGNORE_INPUT or not outputs <= self.reached:
                flowing.update(reads)
        return flowing - self.reached

    def has_gradient(self, node: onnx.NodeProto) -> bool:
        """Whether the backward pass goes through a node."""
        is_reached = node.op_type == "Softmax" or not self.reached.isdisjoint(node.output)
        return is_reached and (
            node.op_type == "Nll" or not self.differentiated.isdisjoint(node_reads(node))
        )

    def kept_for_gradient(self, node: onnx.NodeProto) -> list[str]:
        """The forward tensors that the gradients which are computed of a node read."""
        names = read_by_gradient(node) if self.has_gradient(node) else []
        if names and node.op_type in ("Mul", "MatMul", "Gemm", "Conv", "ConvTranspose"):
            return [x for x, other in (names[:2], names[1::-1]) if other in self.differentiated]
        return names

    @cached_property
    def live(self) -> set[int]:
        """The ops that feed an anchor, an effect or a gradient. The loss alone feeds none."""
        kept = (name for node in self.ops.values() for name in self.kept_for_gradient(node))
        is_anchored = self.config.flow.isAnchored
        roots = (name for name in self.roots if name != self.config.loss or is_anchored(name))
        return self.ops.keys() & self.network.needed([*roots, *kept], self._effects)[0]

    def has_work(self) -> bool:
        computed = any(name in self.network.producers for name in self.config.flow.anchors())
        gradients = self.differentiated or self.config.anchored_gradients
        return bool(computed or gradients or self.assigned or self._effects)

    def is_random(self) -> bool:
        nodes = list(all_nodes(self.ops.values()))
        drops = self.config.trains and any("Dropout" in node.op_type for node in nodes)
        return drops or any(map(_draws, nodes))

    def describe(self, position: int) -> str:
        return printed(self.ops[position], self.network.opsets)

    def _check_training(self) -> None:
        if self.config.loss is None:
            return
        # Exporters of later opsets store every constant as an initializer.
        is_old = self.network.opsets.get("", 1) <= NEWEST_OPSET
        integers = set(self.model.weights if is_old else ()) - set(self.model.variables)
        asked = set(self.config.anchored_gradients)
        for i, node in self.ops.items():
            kind = node.op_type
            operands = () if kind in _READ_WHEN_COMPILING else node.input
            for name in integers.intersection(operands):
                raise popart_exception(
                    "Currently only floating point variable tensors are updatable, "
                    f"and '{name}' is not one. Make it a Constant"
                )
            is_frozen = kind == "BatchNormalization" and not any(node.output[1:])
            if is_frozen and node.output[0] in self.reached and self.network.opsets.get("", 1) < 14:
                raise popart_exception(
                    f'BatchNorm Op "{self.describe(i)}" has 1 output(s) which means it is in '
                    "inference mode, but its gradient Op is being created. To use the BatchNorm Op "
                    "in inference mode during training, it has to be detached first."
                )
            has_no_float = self.infos[self.config.loss].dtype not in FLOATS
            if kind.startswith("Bitwise") and (has_no_float or asked & {*node.input, *node.output}):
                raise popart_exception(
                    f"PopART does not have a valid grad op corresponding to {kind}Op"
                )

    def _check_batch_axis(self) -> None:
        factor = self.config.options.batchSerializationSettings.factor
        sizes = {name: info.shape[0] for name, info in self.model.inputs.items() if info.rank}
        if factor > 1 and sizes and max(sizes.values()) < factor:
            name = max(sizes, key=sizes.__getitem__)
            raise popart_exception(
                f"Batch axis: 0 of tensor {name}, of size {sizes[name]}, is smaller than the "
                f"batch serialization factor {factor}"
            )

    def check_kernels(self) -> None:
        """The ops that PopART cannot lower at all, or unless a pattern has rewritten them."""
        pruned = {name for name, i in self.network.producers.items() if i not in self.ops}
        for node, dtype in self._missing_kernels:
            if node.output[0] not in pruned - self.constants:
                raise popart_exception(
                    f"The data type {data_type_of(dtype).name} is not supported in Poplar for "
                    f"{printed(node, self.network.opsets)}"
                )
        for i, node in self.ops.items():
            needed = ["CoshOp"] * (node.op_type == "Cosh")
            if node.op_type in _LOWERED_BY_PATTERN and self.has_gradient(node):
                needed.append(f"{node.op_type}GradOp")
            for pattern in (x for x in needed if not self.config.patterns.isPatternEnabled(x)):
                raise popart_exception(
                    f"Could not create opx for '{self.describe(i)}'. "
                    f"This op should have been removed by pattern {pattern}"
                )
