"""What a training session is fed: the model's inputs, and those that its loss adds."""

from collections.abc import Callable, Sequence

from ...frontend.network import Network
from ...support.dtypes import BOOL, FLOAT32
from ...support.errors import InputError, unknown_name
from ...support.signature import Port
from ..session.decoders import HAS_PAST
from ..session.feeds import Feeds
from ..session.options import Options
from .batch_axis import time_major_inputs
from .batches import Batcher
from .distributed import Ranks
from .function_loss import FunctionLoss
from .losses import BY_NAME, Loss
from .objective import loss_reads


def loss_for(network: Network, loss: Loss | str | Callable) -> Loss | str:
    """One that is given as a function, or by a built-in one's name, judges the first output."""
    first = next(iter(network.outputs), "")
    if isinstance(loss, str):
        return BY_NAME[loss](first) if loss in BY_NAME and not network.has_tensor(loss) else loss
    return loss if isinstance(loss, Loss) else FunctionLoss(loss, first)


def feeds_with(loss: Loss | str, network: Network) -> Feeds:
    """The model's inputs, and those that the loss adds. Raises if the loss cannot be one."""
    ports, optional = dict(network.inputs), set(network.initializers)
    if isinstance(loss, str):
        port = network.outputs.get(loss)
        if port and any(isinstance(size, int) and size != 1 for size in port.shape or ()):
            raise InputError(f'the loss "{loss}" is {port}, but must be a float scalar')
        return Feeds(ports, optional)
    loss_reads(network, loss)
    loss.require_real_labels(network)
    other_types = {}
    if not network.has_tensor(loss.labels):
        ports[loss.labels] = Port(loss.labels, loss.label_type(network), None)
        if loss.other_label_type is not None:
            other_types[loss.labels] = loss.other_label_type
    if loss.sample_weight is not None and not network.has_tensor(loss.sample_weight):
        ports[loss.sample_weight] = Port(loss.sample_weight, FLOAT32, None)
    if (mask := loss.padding_mask(network)) and not network.has_tensor(mask):
        ports[mask] = Port(mask, BOOL, None)
        optional.add(mask)
    return Feeds(ports, optional, other_types)


def batcher_for(
    network: Network,
    feeds: Feeds,
    unbatched: Sequence[str],
    options: Options,
    ranks: Ranks,
    loss: Loss | str,
) -> Batcher:
    whole = {*([unbatched] if isinstance(unbatched, str) else unbatched)}
    for name in whole - feeds.ports.keys():
        raise InputError(unknown_name("input", name, feeds.ports))
    norms = (node for node in network.nodes if node.op_type == "BatchNormalization")
    return Batcher(
        *(feeds.ports, {*whole, *network.initializers, HAS_PAST}, options, ranks),
        own_loss=loss if isinstance(loss, str) else None,
        takes_batch_statistics=any(len(node.output) > 1 for node in norms),
        time_major=time_major_inputs(network),
    )
