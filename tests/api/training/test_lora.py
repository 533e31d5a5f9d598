"""Adapters on float and quantised matrices, and the files that they are saved in."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from contrib import as_written
from one_node import sample
from onnx import helper, numpy_helper
from oracle import make_model, onnx_runtime
from repository import ROOT
from safetensors.numpy import load_file
from trainers import batch

import benday

X, TARGET = sample(9, 32, low=-1, high=1), sample(9, 5)
FEED = {"x": X, "labels": TARGET}
LORA = benday.LoRA(r=3, alpha=6)


def small(*shape):
    return sample(*shape, low=-0.3, high=0.3)


def first_layer(kind):
    """The nodes and weights of a product of "x" that gives "a", in one way of storing it."""
    # With 8 bits, ONNX Runtime's integer sums saturate on a processor that has only AVX2.
    node, codes = helper.make_node, sample(32, 48, dtype="int8", low=-63, high=63)
    scale = {"scale": np.float32(0.006)}
    if kind == "MatMul":
        return [node("MatMul", ["x", "in.weight"], ["a"])], {"in.weight": small(32, 48)}
    if kind == "Transpose":
        nodes = [node("Transpose", ["in.weight"], ["w"]), node("MatMul", ["x", "w"], ["a"])]
        return nodes, {"in.weight": small(48, 32)}
    if kind == "DequantizeLinear":
        nodes = [node(kind, ["in.weight_quantized", "scale"], ["w"]), node("MatMul", "xw", ["a"])]
        return nodes, {"in.weight_quantized": codes} | scale
    if kind == "MatMulInteger":
        nodes = [
            node("DynamicQuantizeLinear", ["x"], ["q", "step", "zero"]),
            node(kind, ["q", "codes", "zero"], ["sums"], "/in/MatMul_quant"),
            node("Cast", ["sums"], ["floats"], to=1),
            node("Mul", ["step", "scale"], ["both"]),
            node("Mul", ["floats", "both"], ["a"]),
        ]
        return nodes, {"codes": codes} | scale
    sizes = {"K": 32, "N": 48, "block_size": 32, "domain": "com.microsoft"}
    weights = {"in.weight_Q4": sample(48, 1, 16, dtype="uint8", high=255), "scales": small(48) / 8}
    return [node(kind, ["x", *weights], ["a"], **sizes)], weights


def network(kind="MatMul"):
    """The second layer reads the first directly, and the third is the head."""
    nodes, weights = first_layer(kind)
    nodes += [
        helper.make_node("Gemm", ["a", "block.dense.weight", "block.dense.bias"], ["b"], transB=1),
        helper.make_node("Tanh", ["b"], ["c"]),
        helper.make_node("MatMul", ["c", "head.weight"], ["y"]),
    ]
    weights |= {"block.dense.weight": small(19, 48), "block.dense.bias": small(19)}
    model = make_model(
        nodes, {"x": ("f4", ["n", 32])}, ["y"], weights | {"head.weight": small(19, 5)}
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def session(model=None, lora=LORA, **settings):
    loss = benday.MeanSquaredError("y")
    return benday.TrainingSession(model or network(), loss, benday.SGD(0.05), lora=lora, **settings)


def modules(trainer):
    return [name.removesuffix(".lora_A.weight") for name in trainer.trainable if "_B" not in name]


def test_the_gradients_are_those_of_the_formula():
    trainer = session()
    assert modules(trainer) == ["in", "block.dense"]
    for name in trainer.trainable[1::2]:
        assert not trainer.weights[name].any()
        trainer.weights[name] = small(*trainer.weights[name].shape)
    weights = {name: x.astype("f8") for name, x in trainer.weights.items()}

    def loss(w):
        update = lambda module: 2 * w[f"{module}.lora_B.weight"] @ w[f"{module}.lora_A.weight"]
        a = X @ (w["in.weight"] + update("in").T)
        b = a @ (w["block.dense.weight"] + update("block.dense")).T + w["block.dense.bias"]
        return ((np.tanh(b) @ w["head.weight"] - TARGET) ** 2).mean()

    for name, gradient in trainer.gradients(FEED).items():
        step = 1e-6 * sample(*gradient.shape, dtype="f8")
        ahead, behind = (loss(weights | {name: weights[name] + x}) for x in (step, -step))
        np.testing.assert_allclose((gradient * step).sum(), (ahead - behind) / 2, 1e-4)


@pytest.mark.parametrize(
    "kind", ["MatMul", "Transpose", "DequantizeLinear", "MatMulInteger", "MatMulNBits"]
)
def test_adapters_learn_and_the_saved_model_agrees(kind, tmp_path):
    trainer = session(model := network(kind), benday.LoRA(r=3, alpha=6, dropout=0.1))
    assert modules(trainer) == ["in", "block.dense"]
    before = trainer.evaluate(FEED)["loss"]
    for _ in range(30):
        trainer.step(FEED)
    assert trainer.evaluate(FEED)["loss"] < 0.7 * before
    trainer.save(tmp_path / "tuned.onnx")
    saved = onnx.load(tmp_path / "tuned.onnx")
    # ONNX Runtime's optimiser would round the activations before DequantizeLinear's product.
    np.testing.assert_allclose(*as_written(saved, {"x": X}), *trainer.run(None, {"x": X}), 0, 1e-5)
    kept = {x.name: x.data_type for x in model.graph.initializer}
    beside = dict.fromkeys(trainer.trainable[:2] * (kind not in ("MatMul", "Transpose")), 1)
    assert {x.name: x.data_type for x in saved.graph.initializer} == kept | beside


def test_what_is_trained():
    assert modules(session(lora=benday.LoRA(targets=["dense"]))) == ["block.dense"]
    assert modules(session(lora=benday.LoRA(targets="h*"))) == ["head"]
    assert modules(session(trainable=["*.bias"])) == ["block.dense.bias", "in", "block.dense"]
    assert modules(session(frozen=["in.*"])) == ["block.dense"]
    model = benday.Model(network())
    model.set_outputs({"y": benday.nn.linear(model["c"], 5, "new", bias=False)})
    assert modules(session(model)) == ["new.weight", "in", "block.dense"]
    with pytest.raises(benday.InputError, match=r'target "ense" .*"block.dense"'):
        session(lora=benday.LoRA(targets=["ense"]))


def test_an_adapter_has_the_form_of_peft_and_loads_again(tmp_path):
    trainer, other = session(), session()
    trainer.step(FEED)
    trainer.save_adapter(folder := tmp_path / "new" / "adapter")
    config = json.loads((folder / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (3, 6)
    assert config["target_modules"] == ["block.dense", "in"]
    stored = load_file(folder / "adapter_model.safetensors")
    assert stored["base_model.model.in.lora_A.weight"].shape == (3, 32)
    assert stored["base_model.model.in.lora_B.weight"].shape == (48, 3)
    other.load_adapter(folder)
    assert other.step(FEED)["loss"] == trainer.step(FEED)["loss"]


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        (benday.LoRA(r=3, alpha=3), "alpha / r = 2"),
        (benday.LoRA(r=4, alpha=8), r"as \[3, 48\], not \[4, 48\]"),
        (benday.LoRA(r=3, alpha=6, targets="in"), "which this session lacks"),
        (benday.LoRA(r=3, alpha=6, targets="*"), 'lacks "head.lora_A.weight"'),
    ],
)
def test_an_adapter_that_does_not_fit_changes_nothing(lora, message, tmp_path):
    (trainer := session()).step(FEED)
    trainer.save_adapter(tmp_path)
    before = dict((other := session(lora=lora)).weights)
    with pytest.raises(benday.ModelError, match=message):
        other.load_adapter(tmp_path)
    np.testing.assert_equal(dict(other.weights), before)


def test_a_missing_or_damaged_adapter(tmp_path):
    with pytest.raises(benday.ModelError, match="cannot read the adapter"):
        (trainer := session()).load_adapter(tmp_path)
    trainer.save_adapter(tmp_path)
    (tmp_path / "adapter_model.safetensors").write_bytes(b"cut short")
    with pytest.raises(benday.ModelError, match="damaged"):
        trainer.load_adapter(tmp_path)


def test_a_checkpoint_resumes_with_the_same_bits(tmp_path):
    trainer, other = session(), session()
    trainer.step(FEED)
    trainer.save_checkpoint(tmp_path / "run.ckpt")
    other.load_checkpoint(tmp_path / "run.ckpt")
    assert other.step(FEED)["loss"] == trainer.step(FEED)["loss"]


@pytest.mark.parametrize("kind", ["MatMul", "DequantizeLinear"])
def test_a_checkpoint_leaves_out_the_base_and_refuses_another(kind, tmp_path):
    (trainer := session(model := network(kind))).step(FEED)
    trainer.weights["block.dense.bias"] = np.ones(19)
    trainer.save_checkpoint(path := tmp_path / "run.ckpt")
    weights = {name for name in load_file(path) if "___" not in name}
    assert weights == {*trainer.trainable, "block.dense.bias"}
    base = model.graph.initializer[0]
    base.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(base)[::-1], base.name))
    with pytest.raises(benday.ModelError, match=f'other values for the frozen "{base.name}"'):
        session(model).load_checkpoint(path)


def test_the_command(folder):
    line = "train model.onnx --data train.npz --loss cross-entropy --lora 2 -o tuned.onnx"
    subprocess.run([sys.executable, "-m", "benday", *line.split()], check=True)
    before, after = (
        {x.name: numpy_helper.to_array(x) for x in onnx.load(name).graph.initializer}
        for name in ("model.onnx", "tuned.onnx")
    )
    ranks = {
        name: np.linalg.matrix_rank(np.atleast_2d(after[name] - x), 1e-6)
        for name, x in before.items()
    }
    assert {name: rank for name, rank in ranks.items() if rank} == {
        "first.weight": 2,
        "second.weight": 2,
    }


def test_the_samples_run(folder):
    page = (ROOT / "docs" / "adapters.md").read_text()
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names := {"data": batch()})
    feed = {"x": batch()["x"]}
    found = onnx_runtime(onnx.load("tuned.onnx"), feed)
    np.testing.assert_allclose(found, names["trainer"].run(None, feed), 0, 1e-5)
