"""Recovers the parameters that a model's author trained from what an exporter made of them.

Exporters merge tensors that are equal, store a tied matrix twice, drop a bias of zeros, and store
buffers and folded constants just as they do parameters. The file's own evidence decides first,
and then the role that a tensor has for the node that reads it.
"""

from .recovery import Parameters, modules_of_nodes, recover_parameters
from .ties import Tie

__all__ = ["Parameters", "Tie", "modules_of_nodes", "recover_parameters"]
