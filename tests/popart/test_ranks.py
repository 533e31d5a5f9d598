"""Replicas in two MPI processes. Each process runs this file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from popart_programs import MEAN, W, construct, normal, prepared, quadratic, read, run
from repository import HELPERS

import popart

DISTRIBUTED = {"enableDistributedReplicatedGraphs": True, "globalReplicationFactor": 4}


def train_one_rank():
    from mpi4py import MPI

    rank, (builder, loss), data = MPI.COMM_WORLD.rank, quadratic(), normal(3, 2, 2, 3, 5)
    with pytest.raises(popart.popart_exception, match=r"^globalReplicationFactor is 4"):
        construct(builder, [], loss, **DISTRIBUTED)
    fields = {"globalReplicaOffset": 2 * rank, "accumulationAndReplicationReductionType": MEAN}
    session = prepared(builder, [], loss, batches=3, replicas=2, **DISTRIBUTED, **fields)
    run(session, {"x": data[:, rank].copy()})
    assert_allclose(read(session, "w"), W * (1 - 0.2 * data.mean((1, 2))).prod(0), 1e-5)


def test_two_ranks_train_like_four_replicas():
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    environment = os.environ | {"PYTHONPATH": str(HELPERS)}
    command = [launcher, "-n", "2", sys.executable, "-m", "mpi4py", __file__]
    subprocess.run(command, env=environment, check=True, timeout=120)


if __name__ == "__main__":
    train_one_rank()
