"""What the compiled step looks like: its memory, its balance and its fusion."""

import numpy as np
import pytest
from trainers import Layers, batch, mlp, trainer, watching

import benday
from benday.dialects import graph, pipeline, tile
from benday.dialects.sizes import assuming
from benday.passes.graph.place import cost
from benday.passes.rewriting import find
from benday.support.dims import substituted

TOKENS = {"x": np.zeros((8, 64, 32), "f4"), "labels": np.zeros((8, 64), "i8")}


def transformer(layers):
    net, x = Layers(), "x"
    op = net.op
    norm = lambda x: op("LayerNormalization", x, net.weight(32), net.weight(32))
    for i in range(layers):
        h, heads = norm(x), net.constant([0, 0, 4, 8])
        q, k, v = (
            op("Transpose", op("Reshape", net.dense(h, 32, 32, f"{name}{i}"), heads), perm=perm)
            for name, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
        )
        h = op("Transpose", op("MatMul", op("Softmax", op("MatMul", q, k)), v), perm=[0, 2, 1, 3])
        x = op("Add", x, net.dense(op("Reshape", h, net.constant([0, 0, 32])), 32, 32, f"out{i}"))
        h = op("Relu", net.dense(norm(x), 32, 128, f"up{i}"))
        x = op("Add", x, net.dense(h, 128, 32, f"down{i}"))
    net.dense(x, 32, 5, "head", output="logits")
    return net.model(["n", 64, 32])


def arena_of(layers, **options):
    session = trainer(transformer(layers), benday.SGD(), threads=1, **options)
    session.step(TOKENS)
    (program,) = session._runner.engine.programs
    return substituted(program.executable.arena, {"n": 8, "axis0": 8})


def test_recomputation_halves_the_memory_of_twelve_layers():
    assert arena_of(12, recompute=True) <= arena_of(12) / 2


def test_mixed_precision_takes_little_more_memory():
    """A value that is read both rounded and as it is, such as a Relu's result, is kept twice."""
    assert arena_of(3, precision="bfloat16") <= 1.5 * arena_of(3)


@pytest.mark.parametrize("stages", [2, 3])
def test_stages_have_equal_work(stages):
    with watching("pipeline-stages") as modules:
        trainer(transformer(3), accumulation=4, stages=stages, cache=False).step(TOKENS)
    devices = find(modules[0], pipeline.ConcurrentOp)[0].regions
    with assuming(modules[0]):
        work = [sum(map(cost, find(device.block, graph.Primitive))) for device in devices]
    assert len(work) == stages and max(work) < 1.25 * min(work)


def written_by_contractions(module):
    kernels = find(module, tile.ContractOp)
    buffers = (op.views[i].owner.buffer.owner for op in kernels for i in op.written)
    return {buffer.id.data for buffer in buffers}


@pytest.mark.parametrize(
    "options, prefixes",
    [
        ({}, ["", "Accl1___", "Accl2___"]),
        ({"accumulation": 3}, ["Accum___"]),
        ({"accumulation": 3, "replicas": 2, "stages": 2}, ["Accum___"]),
    ],
)
def test_the_kernel_of_a_gradient_also_updates_or_accumulates(options, prefixes):
    with watching("synchronise", written_by_contractions) as written:
        trainer(mlp(), benday.AdamW(), cache=False, **options).step(batch(rows=48))
    layers = "first", "second", "last"
    assert {f"{prefix}{layer}.weight" for prefix in prefixes for layer in layers} <= written[0]
