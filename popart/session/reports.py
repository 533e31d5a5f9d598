"""What a session reports about its program."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import helper

from benday.api.extend.models import subgraphs
from benday.api.extend.programs import Executable, KernelCall

from ..config.configuration import Configuration
from ..config.prefixes import GRADIENT
from ..enums import Instrumentation
from ..errors import listed, popart_exception
from ..lowering.nodes import STAGE, VIRTUAL_GRAPH, all_nodes
from ..lowering.translation import Translation
from ..tensorinfo import data_type_of


def _kernel_type(kernel: KernelCall) -> str:
    """Contractions of halves have the name under which programs look for their partials."""
    if kernel.partials:
        return f"poplin::ConvPartial<half,{kernel.partials}>"
    return f"benday::{kernel.op_type.replace(' gradient', 'Grad').replace(' ', '') or 'Copy'}"


def summary_report(executable: Executable, tiles: int) -> str:
    calls = Counter(map(_kernel_type, executable.kernels))
    moved, memory = Counter[str](), Counter[str]()
    for kernel in executable.kernels:
        moved[_kernel_type(kernel)] += kernel.bytes
    for argument in executable.arguments:
        memory[argument.kind] += argument.info.nbytes
    lines = [
        "Target:",
        f"  Number of tiles: {tiles}",
        "",
        "Graph:",
        f"  Number of kernel calls: {len(executable.kernels)}",
        f"  Floating-point operations: {sum(kernel.flops for kernel in executable.kernels)}",
        "",
        "Memory Usage:",
        f"  Total: {executable.arena + memory.total()} B",
        f"    temporary: {executable.arena} B",
        *(f"    {kind}: {size} B" for kind, size in sorted(memory.items())),
        f"  Vertex Data ({moved.total()} B):",
        "    By Type:",
        *(f"      {name:40} {count:6} {moved[name]:12} B" for name, count in sorted(calls.items())),
    ]
    return "\n".join([*lines, "", ""])


def cycle_count(config: Configuration, elapsed: int | None, id: str) -> int:
    if elapsed is None:
        raise popart_exception("Must call run before getCycleCount.")
    if not config.options.instrumentWithHardwareCycleCounter:
        raise popart_exception(
            "SessionOption 'instrumentWithHardwareCycleCounter' must be set to true in order "
            "to measure cycle count"
        )
    measured, counts = config.options.hardwareInstrumentations, {}
    if Instrumentation.Outer in measured:
        counts[""] = elapsed
    for ipu in range(config.virtual_graphs) if Instrumentation.Inner in measured else ():
        counts[f"inner_ipu_{ipu}"] = max(elapsed // config.batches, 1)
    if id not in counts:
        raise popart_exception(
            f"Invalid id for cycle counter, '{id}'. Make sure you have set "
            "SessionOption::hardwareInstrumentations correctly."
        )
    return counts[id]


def _attributes(node: onnx.NodeProto) -> Iterator[tuple[str, str]]:
    for attribute in node.attribute:
        match value := helper.get_attribute_value(attribute):
            case bytes():
                yield attribute.name, value.decode()
            case int() | float():
                yield attribute.name, str(value)
            case list():
                items = (x.decode() if isinstance(x, bytes) else x for x in value)
                yield attribute.name, listed(items)


def listed_graphs(translation: Translation, *, backward: bool = True) -> dict[str, list[Any]]:
    """The nodes that were compiled, then their gradients, then the updates."""
    analysis, infos = translation.analysis, translation.table.infos
    stages = translation.pipeline.stages if translation.pipeline else {}

    def entry(
        kind: str,
        name: str,
        inputs: Iterable[str],
        outputs: Iterable[str],
        marks: Mapping[str, str],
    ) -> dict[str, Any]:
        typed = lambda x: {"shape": listed(x.shape), "type": data_type_of(x.dtype).name}
        return {
            "type": kind,
            "name": name,
            "inputs": [
                {"name": x, **(typed(infos[x]) if x in infos else {}), "index": str(i)}
                for i, x in enumerate(inputs)
                if x in infos or (x and not x.startswith(GRADIENT))
            ],
            "outputs": [{"name": x, "index": str(i)} for i, x in enumerate(outputs) if x],
            "attributes": marks,
        }

    forward, gradients = [], []
    for i, node in analysis.ops.items():
        marks = {key: x for key, x in _attributes(node) if key not in (VIRTUAL_GRAPH, STAGE)}
        for key, places in (VIRTUAL_GRAPH, translation.graphs), (STAGE, stages):
            marks |= {key: str(places[i])} if i in places else {}
        forward.append(entry(node.op_type, node.name, node.input, node.output, marks))
        if analysis.has_gradient(node):
            if translation.pipeline:
                marks = marks | {STAGE: str(2 * translation.pipeline.loss_stage - stages[i])}
            given = [*(GRADIENT + y for y in node.output), *node.input]
            found = [GRADIENT + x for x in node.input if x in analysis.differentiated]
            gradients.append(entry(f"{node.op_type}Grad", node.name, given, found, marks))
    family = translation.config.optimizer.FAMILY if translation.config.optimizer else ""
    updates = [
        entry(f"{family}VarUpdate", "", [w, GRADIENT + w], [f"UpdatedVar___{w}"], {})
        for w in analysis.trained
    ]
    name = translation.model.proto.graph.name
    is_default = not name or name.startswith("BuilderGraph_")
    main = [*forward, *gradients[::-1], *updates] if backward else forward
    graphs = {"maingraph" if is_default else name: main}
    callers = all_nodes(analysis.ops.values())
    for graph in (graph for node in callers for graph in subgraphs(node)):
        graphs[graph.name] = [
            entry(node.op_type, node.name, node.input, node.output, dict(_attributes(node)))
            for node in graph.node
            if node.op_type != "Constant"
        ]
    return graphs
