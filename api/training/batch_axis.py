"""Finds the inputs whose axis 0 is not the batch, and so must not be cut or shuffled."""

from ...frontend.files.protos import attribute
from ...frontend.network import Network
from ...frontend.parameters.reads import RECURRENT

_KEEP_AXIS_0 = (
    *("Identity", "Cast", "Dropout", "Relu", "Tanh", "Sigmoid", "LayerNormalization"),
    *("Add", "Sub", "Mul", "Div", "MatMul", "Gather"),
)


def time_major_inputs(network: Network) -> set[str]:
    """Those that name another axis as the batch, or that a recurrent layer takes steps along."""
    found: set[str] = set()
    for name, port in network.inputs.items():
        is_batch = ["batch" in str(size).lower() for size in port.shape or ()]
        if any(is_batch) and not is_batch[0]:
            found.add(name)
    for node in network.nodes:
        if node.op_type in RECURRENT and node.input and not attribute(node, "layout"):
            found.add(_source_of_axis_0(network, node.input[0]))
    return found & network.inputs.keys()


def _source_of_axis_0(network: Network, name: str) -> str:
    while name in network.producers:
        node = network.nodes[network.producers[name]]
        data = node.input[1:2] if node.op_type == "Gather" else node.input[:1]
        others = {*node.input} - {*data, ""}
        is_along_0 = node.op_type != "Gather" or not attribute(node, "axis")
        keeps = (
            node.op_type in _KEEP_AXIS_0 and is_along_0 and others <= network.initializers.keys()
        )
        if not (data and keeps):
            break
        name = data[0]
    return name
