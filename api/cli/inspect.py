"""`benday inspect`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ...support.errors import printable
from .common import ModelPath, say

LAST_NODES = 6


def inspect(model: ModelPath) -> None:
    """Show a model's inputs, outputs and ops, the weights to train, and what is unsupported."""
    from ...frontend.coverage import unsupported
    from ...frontend.network import Network
    from ...frontend.parameters import recover_parameters
    from ..training.trainable import choose_trainable

    network = Network(model)
    parameters = recover_parameters(network)
    arrays, aliases = parameters.network.initializers, parameters.aliases
    trained = [x for x in choose_trainable(parameters, network.outputs) if x not in parameters.ties]
    opsets = ", ".join(f"{name or 'ai.onnx'} {number}" for name, number in network.opsets.items())
    say(f"{model}: {len(network.nodes):,} nodes; opset {opsets}")
    inputs = network.inputs.items()
    _section("Inputs", [(name, str(port)) for name, port in inputs if name not in arrays])
    _section("Outputs", [(name, str(port)) for name, port in network.outputs.items()])
    counts = Counter(node.op_type for node in network.nodes)
    _section("Ops", [(name, str(count)) for name, count in counts.most_common()])
    _section(
        "Last nodes, where a head could go",
        [
            (node.op_type, f"{', '.join(node.input)} -> {', '.join(node.output)}")
            for node in network.nodes[-LAST_NODES:]
        ],
    )

    def remark(name: str) -> str:
        if name in parameters.ties:
            return f"tied to {parameters.ties[name].source}"
        return f"matches {aliases[name][1]}" if aliases[name][1:] else ""

    def weights(title: str, names: Sequence[str]) -> None:
        describe = lambda x: f"{x.dtype.name}{list(x.shape)}"
        _section(
            f"{title} ({sum(arrays[name].size for name in names):,} values)",
            [(name, describe(arrays[name]), remark(name)) for name in names],
        )

    weights("Weights that would be trained", trained)
    weights("Other float weights", [name for name in aliases if name not in trained])
    _section("Unsupported ops", [(str(op),) for op in unsupported(network)])


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say(f"\n{title}")
    for row in cells:
        say(("  " + "  ".join(map(str.ljust, row, widths))).rstrip())
    if not cells:
        say("  none")
