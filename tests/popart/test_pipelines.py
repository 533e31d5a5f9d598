"""Virtual graphs, pipelining and recomputation."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from popart_programs import SUM, chain, construct, modelled, normal, prepared, read, run

import popart
from popart import RecomputationType, VirtualGraphMode

WEIGHTS = [normal(3, 3, seed=i) / 2 for i in range(3)]
DATA = normal(7, 2, 3)
MANUAL = {"virtualGraphMode": VirtualGraphMode.Manual}
PIPELINED = MANUAL | {"enablePipelining": True}
EXPLICIT = dict.fromkeys(
    ("useHostCopyOps", "enableExplicitMainLoops", "explicitRecomputation"), True
)


def gradients(x, forward, backward):
    """Those of a chain whose two passes may see different weights."""
    values = [x]
    for w in forward:
        values.append(np.tanh(values[-1] @ w))
    found, dy = [], np.ones_like(values[-1])
    for i in reversed(range(len(forward))):
        dy = dy * (1 - values[i + 1] ** 2)
        found.insert(0, values[i].swapaxes(-1, -2) @ dy)
        dy = dy @ backward[i].swapaxes(-1, -2)
    return found


@pytest.mark.parametrize("rank", [2, 3])
def test_stale_weights_follow_the_schedule(rank):
    weights = [w.reshape((1,) * (rank - 2) + w.shape) for w in WEIGHTS]
    builder, loss = chain(weights, [0, 1, 2])
    session = prepared(builder, [loss], loss, batches=7, device=modelled(3), **PIPELINED)
    run(session, {"x": DATA})
    history = [weights]
    for m, x in enumerate(DATA):
        seen = [history[max(0, m - 2 * (2 - stage))][stage] for stage in range(3)]
        # A matrix is reshaped before it is multiplied, and the result of that is stashed.
        found = gradients(x, seen, seen if rank == 2 else history[m])
        history.append([w - 0.1 * g for w, g in zip(history[m], found, strict=True)])
    for i, expected in enumerate(history[-1]):
        assert_allclose(read(session, f"w{i}"), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        PIPELINED,
        PIPELINED | EXPLICIT | {"autoRecomputation": RecomputationType.Pipeline},
        PIPELINED | {"autoRecomputation": RecomputationType.Standard, "replicas": 2},
        PIPELINED | {"virtualGraphMode": VirtualGraphMode.Auto},
        MANUAL | {"autoRecomputation": RecomputationType.RecomputeAll},
    ],
)
def test_accumulation_gives_the_plain_weights(fields):
    marks = () if fields["virtualGraphMode"] is VirtualGraphMode.Auto else ([0, 1, 0], [0, 1, 2])
    (builder, loss), replicas = chain(WEIGHTS, *marks), fields.get("replicas", 1)
    device, data = modelled(2 * replicas), normal(7, replicas, 2, 3)
    session = prepared(builder, ["Gradient___w0"], loss, accumulation=7, device=device, **fields)
    anchored = run(session, {"x": data})["Gradient___w0"]
    found = gradients(data.reshape(-1, 2, 3), WEIGHTS, WEIGHTS)
    assert_allclose(anchored.reshape(-1, 3, 3), found[0], 1e-4, 1e-6)
    for i, w in enumerate(WEIGHTS):
        assert_allclose(read(session, f"w{i}"), w - 0.1 * found[i].sum(0), 1e-4, 1e-5)


def test_a_restored_tensor_can_be_anchored():
    builder, loss = chain(WEIGHTS, [0, 0, 1])
    session = prepared(builder, ["Restored___x"], loss, batches=7, device=modelled(2), **PIPELINED)
    assert_allclose(run(session, {"x": DATA})["Restored___x"], DATA, 0)


def test_pipelined_inference():
    builder, loss = chain(WEIGHTS, [0, 1, 2])
    session = prepared(builder, [loss], batches=7, device=modelled(3), **PIPELINED)
    a, b, c = WEIGHTS
    expected = np.tanh(np.tanh(np.tanh(DATA @ a) @ b) @ c).sum((1, 2))
    assert_allclose(run(session, {"x": DATA})[loss], expected, 1e-5, 1e-6)


def test_the_forward_only_program_changes_nothing():
    builder, loss = chain(WEIGHTS, [0, 0, 1])
    fields = PIPELINED | {"createImplicitPipeliningFwdOnlyProgram": True}
    session = prepared(builder, [loss], loss, accumulation=7, device=modelled(2), **fields)
    anchors = session.initAnchorArrays()
    session.run("implicitPipeliningFwdOnly", popart.PyStepIO({"x": DATA}, anchors))
    assert_allclose(read(session, "w0"), WEIGHTS[0], 0)
    assert_allclose(run(session, {"x": DATA})[loss], anchors[loss], 1e-6)


@pytest.mark.parametrize("ratios, first", [([], 2), ([0.25, 0.75], 1), ([0.7, 0.3], 3)])
def test_automatic_placement_goes_by_cost(ratios, first):
    builder, loss = chain([WEIGHTS[0]] * 4)
    fields = {"virtualGraphMode": VirtualGraphMode.Auto, "virtualGraphSplitRatios": ratios}
    session = construct(builder, [loss], device=modelled(2), **fields)
    ops = json.loads(session._serializeIr(popart.IrSerializationFormat.JSON))["maingraph"]
    places = [op["attributes"]["__ipu_number"] for op in ops if op["type"] == "MatMul"]
    assert places == ["0"] * first + ["1"] * (4 - first)


def read_three_times(*, is_anchored=True):
    builder = popart.Builder()
    x, w = builder.addInputTensor("FLOAT", [2, 3], "x"), WEIGHTS[0]
    with builder.virtualGraph(0), builder.pipelineStage(0):
        x = builder.aiGraphcore.nop([x])
        y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(w, "w")])
    with builder.virtualGraph(1), builder.pipelineStage(1):
        y = builder.aiOnnx.tanh([y])
    with builder.virtualGraph(0), builder.pipelineStage(2):
        loss = builder.aiGraphcore.identityloss([builder.aiOnnx.add([x, y])], SUM)
    return builder, [loss] * is_anchored, loss


def test_only_the_explicit_form_recomputes_for_two_restores():
    fields = PIPELINED | {"autoRecomputation": RecomputationType.Pipeline, "accumulation": 7}
    refusal = "To-stash Tensor 'x' must be restored for recomputation of a descendent that is not"
    with pytest.raises(popart.popart_exception, match=f"^SessionOptions::autoRe.*{refusal}"):
        construct(*read_three_times(), device=modelled(2), **fields)
    session = prepared(*read_three_times(), device=modelled(2), **fields, **EXPLICIT)
    run(session, {"x": DATA})
    (found,) = gradients(DATA, WEIGHTS[:1], WEIGHTS[:1])
    assert_allclose(read(session, "w"), WEIGHTS[0] - 0.1 * found.sum(0), 1e-4, 1e-5)


def test_ops_that_only_an_unanchored_loss_reads_need_no_restore():
    fields = PIPELINED | {"autoRecomputation": RecomputationType.Pipeline, "accumulation": 7}
    session = prepared(*read_three_times(is_anchored=False), device=modelled(2), **fields)
    run(session, {"x": DATA})
    (found,) = gradients(DATA, WEIGHTS[:1], WEIGHTS[:1])
    assert_allclose(read(session, "w"), WEIGHTS[0] - 0.1 * found.sum(0), 1e-4, 1e-5)


def test_each_restore_of_a_tensor_can_be_anchored():
    builder, anchors, loss = read_three_times()
    fields = PIPELINED | {"accumulation": 7, "device": modelled(2)}
    restores = ["Restored___Nop:0", "Restored___Nop:0_1"]
    found = run(prepared(builder, [*anchors, *restores], loss, **fields), {"x": DATA})
    for name in restores:
        assert_allclose(found[name], DATA, 0)
    with pytest.raises(popart.popart_exception, match=r"^Anchor tensor `Restored___Nop:0_2' not"):
        construct(builder, [*anchors, "Restored___Nop:0_2"], loss, **fields)


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize("accumulation", [None, 7])
@pytest.mark.parametrize("is_anchored", [False, True])
def test_a_label_out_of_range_fails_a_pipelined_run(label, accumulation, is_anchored):
    builder = popart.Builder()
    x, labels = builder.addInputTensor("FLOAT", [2, 3]), builder.addInputTensor("INT32", [2])
    with builder.virtualGraph(0):
        y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(WEIGHTS[0], "w")])
    with builder.virtualGraph(1):
        loss = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([y]), labels])
    fields = PIPELINED | {"accumulation": accumulation, "batches": 1 if accumulation else 7}
    session = prepared(builder, [loss] * is_anchored, loss, device=modelled(2), **fields)
    given = np.zeros((7, 2), "i4")
    given[5, 1] = label
    with pytest.raises(popart.poplar_application_runtime_error, match="label is outside 0 to 2"):
        run(session, {x: DATA, labels: given})
    assert_allclose(read(session, "w"), WEIGHTS[0], 0)


STAGES = {"autoRecomputation": RecomputationType.Pipeline}


@pytest.mark.parametrize(
    "graphs, stages, fields, message",
    [
        ([0, None, 1], None, MANUAL, "Either all Ops must have their virtual graph ids set"),
        (None, None, MANUAL, "SessionOptions flag virtualGraphMode is"),
        ([0, 1, 2], None, MANUAL, "has been assigned to an invalid virtual graph 2"),
        (None, None, {}, "If virtual graphs are disabled, the replicated graph count"),
        (None, None, {"replicas": 3}, "the number of IPUs must be divisible by"),
        (None, None, {"enablePipelining": True}, "Pipelining requires more than 1 IPU"),
        ([0, 1, 1], [0, 1, None], PIPELINED, "Only some ops have had their pipeline stage set"),
        ([0, 1, 1], [0, 0, 1], PIPELINED, "have the same pipeline stage 0"),
        ([0, 1, 0], None, PIPELINED, "is consumed in an earlier pipeline stage than it is"),
        ([0, 1, 1], [0, 2, 2], PIPELINED, "The set of pipeline stages for all Ops contains"),
        ([0, 1, 0], [0, 1, 2], PIPELINED, "depth (batchesPerStep) must equal at least the number"),
        ([0, 1, 1], [0, 1, 2], PIPELINED | {"accumulation": 2}, "number of pipeline stages (3)"),
        ([0, 1, 1], None, MANUAL | STAGES, "Invalid RecomputationType::Pipeline in autoAnnotate"),
        (
            [0, 1, 1],
            None,
            PIPELINED | EXPLICIT | {"explicitRecomputation": False},
            "Explicit pipelining requires explicit recomputation",
        ),
    ],
)
def test_refusals(graphs, stages, fields, message):
    builder, loss = chain(WEIGHTS, graphs, stages)
    with pytest.raises(popart.popart_exception, match=re.escape(message)):
        prepared(builder, [loss], loss, batches=4, device=modelled(2), **fields)


def test_refusals_of_marks_and_anchors():
    builder, loss = chain(WEIGHTS, [0, 1, 1])
    attempt = lambda anchors, **fields: prepared(
        builder, anchors, loss, batches=4, device=modelled(2), **fields
    )
    with pytest.raises(popart.popart_exception, match=r"^A recompute Op consumes a stashed Tensor"):
        attempt(["x"], **PIPELINED, **STAGES)
    with pytest.raises(popart.popart_exception, match=r"^AnchorReturnType::EVERYN is not valid"):
        attempt({loss: popart.AnchorReturnType("EveryN", 2)}, **PIPELINED)
    builder.recomputeOutputInBackwardPass("Tanh:0")
    with pytest.raises(popart.popart_exception, match=r"^When pipelining is enabled, user annot"):
        attempt([loss], **PIPELINED)
    with pytest.raises(popart.popart_exception, match=r"^A mixture of auto and manual"):
        attempt([loss], **MANUAL, autoRecomputation=RecomputationType.Standard)


@pytest.mark.parametrize("fields", [{"batches": 7}, {"accumulation": 7, "replicas": 2}])
def test_a_stash_can_be_anchored(fields):
    builder, loss = chain(WEIGHTS, [0, 1, 2])
    replicas, slots = fields.get("replicas", 1), {"x": 5, "Tanh:0/1": 3}
    anchors = [prefix + name for name in slots for prefix in ("", "Stashed___")]
    session = prepared(builder, anchors, loss, device=modelled(3 * replicas), **fields, **PIPELINED)
    for seed in range(2):
        found = run(session, {"x": normal(7, replicas, 2, 3, seed=seed)})
        for name, size in slots.items():
            values = found[name].reshape(7, replicas, 2, 3)
            rings = found["Stashed___" + name].reshape(7, replicas, size, 2, 3)
            for now in range(7):
                for held in range(max(now - size + 1, 0), now + 1):
                    assert_allclose(rings[now, :, held % size], values[held], 0)


@pytest.mark.parametrize("name", ["w0", "Tanh:0/2"])
def test_weights_and_the_last_stage_have_no_stashes(name):
    builder, loss = chain(WEIGHTS, [0, 1, 2])
    with pytest.raises(popart.popart_exception, match=r"^Anchor tensor `Stashed___"):
        construct(builder, ["Stashed___" + name], loss, batches=7, device=modelled(3), **PIPELINED)
