"""Replication over processes: each MPI rank holds `replicatedGraphCount` of the replicas."""

from benday.api.extend import steps
from benday.api.extend.programs import Ranks
from benday.api.extend.tensors import Tensor

from ..config.configuration import Configuration
from ..errors import popart_exception


def join_ranks(config: Configuration) -> Ranks:
    if config.all_replicas == config.replicas:
        return Ranks()
    try:
        from mpi4py import MPI  # pyright: ignore
    except (ImportError, RuntimeError) as error:
        raise popart_exception(
            f"enableDistributedReplicatedGraphs needs mpi4py and an MPI library: {error}"
        ) from None
    ranks, offset = Ranks(MPI.COMM_WORLD), config.options.globalReplicaOffset
    expected = config.replicas * ranks.size, config.replicas * ranks.rank
    if (config.all_replicas, offset) != expected:
        raise popart_exception(
            f"globalReplicationFactor is {config.all_replicas} and globalReplicaOffset {offset}, "
            f"but on rank {ranks.rank} of {ranks.size} they must be {expected[0]} and {expected[1]}"
        )
    return ranks


def sum_over_ranks(x: Tensor, config: Configuration) -> Tensor:
    return x if config.all_replicas == config.replicas else steps.all_reduce_across_ranks([x])[0]
