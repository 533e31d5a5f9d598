"""Optimizers, losses and whole models give PyTorch's numbers."""

import io
import runpy

import numpy as np
import pytest
from onnx import numpy_helper
from repository import ROOT
from trainers import Layers, assert_close, batch, mlp, trainer

import benday

torch = pytest.importorskip("torch")
functional = torch.nn.functional
MODELS = runpy.run_path(str(ROOT / "benchmarks" / "torch_models.py"))
ADAPTIVE = "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "Adadelta"
pytestmark = pytest.mark.filterwarnings("ignore")


def parameters(model):
    arrays = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    return {name: torch.tensor(x, requires_grad=True) for name, x in arrays.items()}


def follow(ours, make_theirs, *, before_step=lambda step, optimizer, weights: None, **options):
    model = mlp(dtype="f8")
    session, weights = trainer(model, ours, **options), parameters(model)
    theirs = make_theirs(weights)
    dense = lambda x, name: x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
    for step in range(20):
        feed = batch(step, dtype="f8")
        hidden = dense(dense(torch.tensor(feed["x"]), "first").tanh(), "second").tanh()
        loss = functional.cross_entropy(dense(hidden, "last"), torch.tensor(feed["labels"]))
        theirs.zero_grad()
        loss.backward()
        before_step(step, theirs, weights)
        theirs.step()
        assert session.step(feed)["loss"] == pytest.approx(loss.item(), rel=1e-9)
    assert_close(session.weights, {name: w.detach() for name, w in weights.items()}, 1e-9)


@pytest.mark.parametrize(
    "name, settings",
    [
        *((name, {}) for name in ADAPTIVE),
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.02}),
        ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adam", {"betas": (0.7, 0.8), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {"lr": 0.02, "betas": (0.0, 0.5), "weight_decay": 0.3, "amsgrad": True}),
        ("Adamax", {"betas": (0.6, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2, "weight_decay": 0.1}),
        ("Adadelta", {"lr": 0.5, "rho": 0.7, "eps": 1e-4, "weight_decay": 0.1}),
    ],
)
def test_optimizers(name, settings):
    theirs = lambda weights: getattr(torch.optim, name)(weights.values(), **settings)
    follow(getattr(benday, name)(**settings), theirs)


@pytest.mark.parametrize("options", [{}, {"accumulation": 3, "replicas": 2, "loss_scale": 48.0}])
def test_overrides_a_schedule_and_clipping(options):
    schedule = benday.CosineSchedule(0.02, 17, warmup=3, final=0.001)
    overrides = {"*.bias": {"weight_decay": 0}, "last.*": {"lr": 0.005}}

    def theirs(weights):
        groups = [
            {"params": [w], "weight_decay": 0 if "bias" in name else 0.2}
            for name, w in weights.items()
        ]
        return torch.optim.AdamW(groups)

    def before_step(step, optimizer, weights):
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.9)
        for name, group in zip(weights, optimizer.param_groups, strict=True):
            group["lr"] = schedule(step) / (4 if name.startswith("last") else 1)

    ours = benday.AdamW(schedule, weight_decay=0.2, overrides=overrides, max_grad_norm=0.9)
    follow(ours, theirs, before_step=before_step, **options)


@pytest.mark.parametrize(
    "loss, labels, reference",
    [
        (benday.MeanSquaredError("logits"), "real", functional.mse_loss),
        (benday.BinaryCrossEntropy("logits"), "real", functional.binary_cross_entropy_with_logits),
        (
            benday.CrossEntropy("logits", axis=1, ignore_index=2, label_smoothing=0.2),
            "classes",
            lambda x, y: functional.cross_entropy(x, y, ignore_index=2, label_smoothing=0.2),
        ),
        (
            benday.CrossEntropy("logits", shift=1),
            "classes",
            lambda x, y: functional.cross_entropy(x[:, :-1].transpose(1, 2), y[:, 1:]),
        ),
    ],
)
def test_losses(loss, labels, reference):
    net = Layers()
    net.op("MatMul", "x", net.weight(7, 5, name="w", scale=3), output="logits")
    model, x = net.model(["n", 5, 7]), net.random.normal(size=(6, 5, 7)).astype("f4")
    y = (
        net.random.random((6, 5, 5), "f4")
        if labels == "real"
        else net.random.integers(0, 5, (6, 5))
    )
    w = parameters(model)["w"]
    expected = reference(torch.tensor(x) @ w, torch.tensor(y))
    expected.backward()
    session = benday.TrainingSession(model, loss, options=benday.Options(accumulation=3))
    assert_close(session.gradients({"x": x, "labels": y}), {"w": w.grad})
    assert_close(session.step({"x": x, "labels": y}), {"loss": expected.detach()})


def train_both(module, batches, rate=0.02):
    """The losses of Benday and of PyTorch, and the session."""
    file = io.BytesIO()
    torch.onnx.export(
        module,
        batches[0][:1],
        file,
        input_names=["x"],
        output_names=["logits"],
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
    )
    session = trainer(file.getvalue(), benday.SGD(rate, momentum=0.9))
    optimizer, losses = torch.optim.SGD(module.parameters(), rate, momentum=0.9), []
    for x, y in batches:
        optimizer.zero_grad()
        loss = functional.cross_entropy(module(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
        losses.append((session.step({"x": x.numpy(), "labels": y.numpy()})["loss"], loss.item()))
    return *np.transpose(losses), session


def test_a_convolutional_network_and_its_running_statistics():
    torch.manual_seed(0)
    first, head = MODELS["convolution"](3, 6, 3, 1), MODELS["classifier_head"](10, 4)
    module = torch.nn.Sequential(first, torch.nn.ReLU(), MODELS["Residual"](6, 10, 2), head)
    for layer in module.modules():
        for w in layer.parameters(recurse=False):
            w.data += 0.05 * torch.randn_like(w)
    batches = [(torch.randn(5, 3, 9, 7), torch.randint(4, (5,))) for _ in range(20)]
    module(batches[0][0])  # The exporter merges tensors that are equal.
    ours, theirs, session = train_both(module, batches)
    np.testing.assert_allclose(ours, theirs, 1e-4)
    means = {name: x for name, x in module.state_dict().items() if "running_mean" in name}
    assert len(means) == 4 and not set(means) & set(session.trainable)
    assert_close({name: session.weights[name] for name in means}, means, 1e-3)


def test_a_causal_transformer():
    torch.manual_seed(0)
    module = MODELS["Transformer"](layers=2, width=12, heads=3, vocabulary=23, length=7)
    for w in module.parameters():
        w.data += 0.05 * torch.randn_like(w)
    batches = [tuple(torch.randint(23, (2, 3, 7))) for _ in range(20)]
    ours, theirs, _ = train_both(module, batches)
    np.testing.assert_allclose(ours, theirs, 1e-5)
