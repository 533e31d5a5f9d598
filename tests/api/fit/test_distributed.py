"""Two MPI ranks on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import IN_A_PROCESS, benday_command
from repository import HELPERS
from trainers import assert_close, batch, mlp, trainer

pytest.importorskip("mpi4py")
pytestmark = pytest.mark.usefixtures("folder")

HERE = Path(__file__).parent
TRAIN = "train model.onnx --data train.npz --loss cross-entropy --batch-size 12 --threads 1"


def on_two_ranks(*command):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    settings = {"PYTHONPATH": str(HELPERS), "MPIEXEC_TIMEOUT": "200"}
    launcher = [shutil.which("mpiexec", path=path), "-hosts", "127.0.0.1", "-iface", "lo"]
    return subprocess.run(
        [*launcher, "-n", "2", *command], capture_output=True, text=True, env=os.environ | settings
    )


def weights(path):
    return {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


def test_sessions():
    result = on_two_ranks(sys.executable, "-m", "mpi4py", HERE / "two_ranks.py")
    assert result.returncode == 0 and result.stdout.count("is done") == 2, result.stderr


def test_the_command_gives_the_weights_of_two_replicas():
    onnx.save(mlp(stateful=True), "model.onnx")
    train = f"{TRAIN} --accumulation 2 --optimizer sgd --lr 0.1"
    result = on_two_ranks(*IN_A_PROCESS, *f"{train} --distributed -o ranks.onnx".split())
    assert result.returncode == 0 and result.stdout.count("ranks.onnx") == 1, result.stderr
    assert benday_command(f"{train} --replicas 2 -o replicas.onnx").status == 0
    assert_close(weights("ranks.onnx"), weights("replicas.onnx"))


def test_a_rank_that_fails_ends_the_job_and_leaves_the_checkpoint_whole():
    data = batch(rows=24)
    data["labels"][-1] = 9
    np.savez("train.npz", **data)
    flags = "--optimizer sgd --no-shuffle --checkpoint c --checkpoint-every 1 -o out.onnx"
    result = on_two_ranks(*IN_A_PROCESS, *f"{TRAIN} --distributed {flags}".split())
    assert result.returncode and result.stderr.count("error: rank 1: ") == 1, result.stderr
    (session := trainer(mlp())).load_checkpoint("c")
    assert session._checkpoints.history.steps == 1 and not os.path.exists("out.onnx")
