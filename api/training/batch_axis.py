"""Finds the inputs whose axis 0 is not the batch, and so must not be cut or shuffled."""

from ...frontend.network import Network

_KEEP_AXIS_0 = (
    *("Identity", "Cast", "Dropout", "Relu", "Tanh", "Sigmoid", "LayerNormalization"),
    *("Add", "Sub", "Mul", "Div", "MatMul", "Gather"),
)


def time_major_inputs(network: Network) -> set[str]:
    """Those that name another axis as the batch, or that a recurrent layer takes steps along."""
    is_batch = lambda size: "batch" in str(size).lower()
    shapes = {name: port.shape or [None] for name, port in network.inputs.items()}
    found = {x for x, shape in shapes.items() if any(map(is_batch, shape)) > is_batch(shape[0])}
    for node in network.nodes:
        is_batch_first = any(x.name == "layout" and x.i for x in node.attribute)
        if node.op_type in ("LSTM", "GRU", "RNN") and node.input and not is_batch_first:
            found.add(_source_of_axis_0(network, node.input[0]))
    return found & network.inputs.keys()


def _source_of_axis_0(network: Network, name: str) -> str:
    while name in network.producers:
        node = network.nodes[network.producers[name]]
        data = node.input[1:2] if node.op_type == "Gather" else node.input[:1]
        others = {*node.input} - {*data, ""}
        is_along_0 = node.op_type != "Gather" or not any(x.i for x in node.attribute)
        keeps = (
            node.op_type in _KEEP_AXIS_0 and is_along_0 and others <= network.initializers.keys()
        )
        if not (data and keeps):
            break
        name = data[0]
    return name
