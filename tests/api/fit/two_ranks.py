"""What each of two ranks checks. `test_distributed.py` starts it under mpiexec."""

import signal
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from trainers import assert_close, batch, mlp, state, trainer

import benday
from benday.api.training import distributed

WORLD = MPI.COMM_WORLD
RANK = WORLD.Get_rank()


def half(data):
    return {name: np.split(x, 2)[RANK] for name, x in data.items()}


def two_ranks_are_two_replicas():
    """With rank 0's weights, and with the dropout masks of replicas 0 and 1."""
    model = mlp(stateful=True)
    local = trainer(model, replicas=2, threads=1)
    if RANK:
        model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))
    shared = trainer(model, communicator=WORLD, threads=1)
    for seed in range(3):
        expected = local.step(batch(seed), fetch=["dropped"])
        found = shared.step(half(batch(seed)), fetch=["dropped"])
        assert_close(found, {**expected, **half({"dropped": expected["dropped"]})})
    assert shared.evaluate(batch(rows=13)) == pytest.approx(local.evaluate(batch(rows=13)), 1e-5)
    assert_close(shared.weights, local.weights)
    return shared


def a_failure_on_one_rank_stops_both_and_changes_nothing(shared):
    before, good = state(shared), half(batch())
    faults = {"a label is outside": {**good, "labels": good["labels"] + 9}, "no input": {"z": 0}}
    for message, bad in faults.items():
        with pytest.raises(benday.InputError, match=message if RANK else f"rank 1: .*{message}"):
            shared.step(bad if RANK else good)
    assert state(shared) == before
    with pytest.raises(benday.ModelError, match="does not exist"):
        shared.load_checkpoint("missing")


def a_signal_on_one_rank_is_resumed_from_rank_0s_file(shared, number, raised):
    def batches(epoch):
        for seed in range(3):
            if interrupts and RANK and (epoch, seed) == (1, 1):
                signal.raise_signal(number)
            yield batch(seed)

    path, interrupts = f"run{number}-{RANK}", False
    shared.save_checkpoint("start")
    shared.fit(batches, epochs=2)
    expected, interrupts = {name: shared.weights[name] for name in shared.trainable}, True
    shared.load_checkpoint("start")
    with pytest.raises(raised):
        shared.fit(batches, epochs=2, checkpoint=path)
    assert Path(path).exists() == (RANK == 0)
    shared.load_checkpoint("start")
    interrupts = False
    shared.fit(batches, epochs=2, checkpoint=path, resume=True)
    assert_close({name: shared.weights[name] for name in expected}, expected, 0)


def ranks_combine_with_the_rest():
    distributed.BUCKET_BYTES = 600
    options = {"replicas": 2, "stages": 2, "accumulation": 2, "loss_scale": "auto"}
    sessions = trainer(mlp(), threads=1), trainer(mlp(), communicator=WORLD, **options)
    data = batch(rows=19)
    data["labels"][:5] = -100
    for session in sessions:
        session.fit(data, batch_size=16, progress=False)
    assert_close(*(session.weights for session in sessions))


session = two_ranks_are_two_replicas()
a_failure_on_one_rank_stops_both_and_changes_nothing(session)
a_signal_on_one_rank_is_resumed_from_rank_0s_file(session, signal.SIGINT, KeyboardInterrupt)
a_signal_on_one_rank_is_resumed_from_rank_0s_file(session, signal.SIGTERM, SystemExit)
ranks_combine_with_the_rest()
print(f"rank {RANK} is done")
