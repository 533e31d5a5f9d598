"""Which tensors a trained model returns once its loss and labels are gone."""

from collections.abc import Collection

from ...frontend.files.protos import dependents, node_reads
from ...frontend.network import Network
from .losses import Loss

_LOSS_OPS = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")


def inference_outputs(network: Network, loss: Loss | str, trained: Collection[str]) -> list[str]:
    if isinstance(loss, Loss):
        # A language model's labels are its input.
        labels = {loss.labels} - network.needed([loss.prediction])[1]
        training_only = dependents(network.nodes, labels)
        return [name for name in network.outputs if name not in training_only] or [loss.prediction]
    labels = _labels(network, loss, trained)
    from_loss, from_labels = (dependents(network.nodes, names) for names in ([loss], labels))
    others = [name for name in network.outputs if name not in from_loss]
    kept = [name for name in others if name not in from_labels]
    return kept or _predictions(network, loss, from_labels, trained) or others or [loss]


def _labels(network: Network, loss: str, trained: Collection[str]) -> set[str]:
    """The inputs that join the way to the loss only after the last layer with a weight."""
    indices, read = network.needed([loss])
    fed = network.inputs.keys() - network.initializers.keys()
    from_inputs = dependents(network.nodes, fed)
    # Adding a penalty on the weights to the loss makes no layer.
    sums = [x for node in network.nodes if node.op_type.startswith("Reduce") for x in node.output]
    weights = dependents(network.nodes, trained) - from_inputs - dependents(network.nodes, sums)
    layers = [
        index
        for index in indices
        if network.nodes[index].op_type not in _LOSS_OPS
        and not weights.isdisjoint(reads := list(node_reads(network.nodes[index])))
        and not from_inputs.isdisjoint(reads)
    ]
    return (fed & read) - network.needed([], layers)[1] if layers else set()


def _predictions(
    network: Network, loss: str, from_labels: set[str], trained: Collection[str]
) -> list[str]:
    """What the model has computed where it first meets the labels, or an op that is a loss."""
    fed = network.inputs.keys() - network.initializers.keys()
    computed = (dependents(network.nodes, trained) & dependents(network.nodes, fed)) - from_labels
    nodes = (network.nodes[index] for index in network.needed([loss])[0])
    meeting = (n for n in nodes if n.op_type in _LOSS_OPS or not from_labels.isdisjoint(n.output))
    return list(dict.fromkeys(x for node in meeting for x in node_reads(node) if x in computed))
