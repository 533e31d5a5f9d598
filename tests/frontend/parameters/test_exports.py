"""A module that PyTorch exported with its defaults trains as the module itself does."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from oracle import onnx_runtime

import benday

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Module(nn.Module):
    def __init__(self, function, *, buffers=None, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part))
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


def zero_biases(module):
    for name, parameter in module.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
    return module


def fresh_norms():
    layers = [nn.LayerNorm(7), nn.BatchNorm1d(6), nn.GroupNorm(2, 6), nn.PReLU(), nn.Linear(7, 7)]
    layers += [nn.BatchNorm1d(6), nn.Tanh(), nn.GroupNorm(3, 6), nn.PReLU(), nn.InstanceNorm1d(6)]
    return nn.Sequential(*layers, nn.LayerNorm(7, elementwise_affine=False), nn.LayerNorm(7))


def cloned_layers():
    layer = nn.TransformerEncoderLayer(7, 1, 9, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def cloned_layers_without_biases():
    block = Module(lambda m, x: m.dense(x).tanh(), dense=nn.Linear(7, 7, bias=False))
    return nn.Sequential(block, copy.deepcopy(block))


def block_called_twice():
    block = nn.Sequential(nn.Linear(7, 7), nn.GroupNorm(2, 6), nn.LayerNorm(7), nn.Tanh())
    return Module(lambda m, x: m.block(m.block(x)), block=block)


def large_layer_called_twice():
    layers = {"up": nn.Linear(7, 41), "shared": nn.Linear(41, 41, bias=False)}
    return Module(lambda m, x: m.shared(m.shared(m.up(x)).tanh()), **layers)


def tied_layers():
    module = nn.Sequential(nn.Linear(7, 7), nn.Tanh(), nn.Linear(7, 7))
    module[2].weight = module[0].weight
    return module


def tied_embedding():
    run = lambda m, x: m.head(m.norm(m.table((x[..., 0].abs() * 5).long().clamp(0, 12))))
    table = nn.Embedding(13, 5, padding_idx=2)
    module = Module(run, table=table, norm=nn.LayerNorm(5), head=nn.Linear(5, 13))
    module.head.weight = module.table.weight
    return module


def class_token():
    def run(m, x):
        x = torch.cat([m.token.expand(len(x), -1, -1), x], 1) + m.positions
        return m.dense(x * m.first).tanh().cumsum(1) * m.second / m.temperature + 0.5

    vectors = {"first": torch.ones(7), "second": torch.ones(7), "temperature": torch.tensor(0.5)}
    tables = {"token": torch.zeros(1, 1, 7), "positions": torch.zeros(1, 7, 7)}
    return Module(run, dense=nn.Linear(7, 7), **vectors, **tables)


def constant_indices():
    def run(m, x):
        x = m.dense(x + m.kinds(torch.zeros(3, 6, dtype=int)))
        distances = (torch.arange(6)[:, None] - torch.arange(6)).abs()
        return (x @ x.transpose(1, 2) + m.relative(distances).permute(2, 0, 1)).softmax(-1)

    tables = {"kinds": nn.Embedding(2, 7), "relative": nn.Embedding(9, 3)}
    return Module(run, dense=nn.Linear(7, 7), **tables)


def usual_buffers():
    angles = torch.arange(9)[:, None] / 100 ** (torch.arange(7) / 7)
    buffers = {
        "centre": torch.randn(7),
        "spread": torch.rand(7) + 1,
        "table": angles.sin(),
        "causal": torch.full((6, 6), -1e9).triu(1),
        "kept": torch.ones(6, 6).tril(),
    }

    def run(m, x):
        x = m.dense((x - m.centre) / m.spread) + m.table[:6]
        return ((x @ x.transpose(1, 2) + m.causal).softmax(-1) * m.kept) @ x

    return Module(run, buffers=buffers, dense=nn.Linear(7, 7))


def biases_of_zero():
    layers = nn.Conv1d(6, 4, 3), nn.Tanh(), nn.ConvTranspose1d(4, 2, 2), nn.Flatten()
    return zero_biases(nn.Sequential(*layers, nn.Linear(12, 5), nn.Tanh(), nn.Linear(5, 5)))


def recurrent_layers():
    layers = {"lstm": nn.LSTM(7, 5, 2), "gru": nn.GRU(5, 4)}
    return zero_biases(Module(lambda m, x: m.gru(m.lstm(x)[0])[0], **layers))


def cross_attention():
    attention = nn.MultiheadAttention(7, 1, batch_first=True)
    return Module(lambda m, x: m.attention(x, x.sin(), x.cos())[0], attention=attention)


def cloned_decoder():
    layer = nn.TransformerDecoderLayer(7, 1, 9, dropout=0, batch_first=True)
    return Module(lambda m, x: m.decoder(x, x.sin()), decoder=nn.TransformerDecoder(layer, 2))


def decoder_layers():
    module = cloned_decoder()
    for matrix in (x for x in module.parameters() if x.ndim > 1):
        nn.init.xavier_uniform_(matrix)
    return module


def large_clones():
    layer = nn.Linear(101, 101)
    clones = layer, nn.Tanh(), copy.deepcopy(layer)
    return nn.Sequential(nn.Linear(7, 101), *clones)


def large_tied_layers():
    module = nn.Sequential(nn.Linear(7, 101), nn.Linear(101, 101), nn.Tanh(), nn.Linear(101, 101))
    module[3].weight = module[1].weight
    return module


def learned_first_state():
    run = lambda m, x: m.lstm(x, (m.h.repeat(1, 6, 1), m.c.repeat(1, 6, 1)))[0]
    return Module(run, lstm=nn.LSTM(7, 5), h=torch.zeros(1, 1, 5), c=torch.zeros(1, 1, 5))


def identity_layers():
    module = nn.Sequential(nn.Linear(7, 7), nn.Tanh(), nn.Linear(7, 7))
    for layer in module[::2]:
        nn.init.eye_(layer.weight)
    return module


def learned_mask():
    return Module(lambda m, x: m.dense(x) * m.mask, dense=nn.Linear(7, 7), mask=torch.randn(7))


def tied_within_blocks():
    run = lambda m, x: m.dense(x).tanh() * m.gain
    blocks = [Module(run, dense=nn.Linear(7, 7, bias=False), gain=torch.randn(7)) for _ in range(2)]
    blocks[1].dense.weight = blocks[0].dense.weight
    return nn.Sequential(*blocks)


def exported(make, dynamo, folder, **settings):
    torch.manual_seed(1)
    module, x, path = make().eval(), torch.randn(3, 6, 7), folder / "model.onnx"
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(module, (x,), path, dynamo=dynamo, verbose=False, **names, **settings)
    return module, x, path


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize(
    "make",
    [
        *(fresh_norms, cloned_layers, block_called_twice),
        *(large_layer_called_twice, tied_layers, tied_embedding, class_token, usual_buffers),
        *(biases_of_zero, recurrent_layers, cross_attention, constant_indices),
        *(large_clones, large_tied_layers),
        *(decoder_layers, learned_first_state, identity_layers, learned_mask, tied_within_blocks),
    ],
)
def test_training_follows_the_module_also_through_a_saved_file(make, dynamo, tmp_path):
    assert_trains_alike(*exported(make, dynamo, tmp_path))


@pytest.mark.parametrize("settings", [{"dynamo": True}, {"do_constant_folding": False}])
def test_layers_that_may_be_tied_or_cloned_are_refused_with_advice_that_works(settings, tmp_path):
    _, x, path = exported(cloned_layers_without_biases, False, tmp_path)
    session = benday.TrainingSession(path, benday.MeanSquaredError("y"))
    with pytest.raises(benday.ModelError, match="tied or were copied"):
        session.step({"x": x.numpy(), "labels": x.numpy()})
    settings = {"dynamo": False} | settings
    assert_trains_alike(*exported(cloned_layers_without_biases, folder=tmp_path, **settings))


def test_cloned_layers_that_were_computed_once_are_refused_with_advice_that_works(tmp_path):
    _, x, path = exported(cloned_decoder, True, tmp_path)
    session = benday.TrainingSession(path, benday.MeanSquaredError("y"))
    with pytest.raises(benday.ModelError, match="dynamo=False"):
        session.step({"x": x.numpy(), "labels": x.numpy()})
    assert_trains_alike(*exported(cloned_decoder, False, tmp_path))


def test_a_batch_norm_that_lost_its_training_mode_is_refused_with_advice_that_works(tmp_path):
    module, x = nn.Sequential(nn.Conv1d(6, 6, 1), nn.BatchNorm1d(6)), torch.randn(3, 6, 7)

    def loss(**settings):
        names, path = {"input_names": ["x"], "output_names": ["y"]}, tmp_path / "model.onnx"
        torch.onnx.export(module, (x,), path, dynamo=True, verbose=False, **names, **settings)
        session = benday.TrainingSession(path, benday.MeanSquaredError("y"))
        return session.step({"x": x.numpy(), "labels": x.numpy()})["loss"]

    with pytest.raises(benday.ModelError, match="optimize=False"):
        loss()
    assert loss(optimize=False) == pytest.approx(functional.mse_loss(module(x), x).item(), 1e-5)


def test_equal_norms_are_apart_in_a_file_that_onnx_runtime_optimised(tmp_path):
    make = lambda: nn.Sequential(nn.LayerNorm(7), nn.Linear(7, 7), nn.Tanh(), nn.LayerNorm(7))
    module, x, path = exported(make, False, tmp_path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(optimised := tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    assert_trains_alike(module, x, optimised)


def assert_trains_alike(module, x, path):
    target = torch.randn_like(module(x)) + 1
    theirs, feed = torch.optim.SGD(module.parameters(), 0.3), {"x": x.numpy()}
    for _ in range(2):
        session = benday.TrainingSession(path, benday.MeanSquaredError("y"), benday.SGD(0.3))
        for _ in range(2):
            theirs.zero_grad()
            functional.mse_loss(module(x), target).backward()
            theirs.step()
            session.step(feed | {"labels": target.numpy()})
        session.save(path)
        onnx.checker.check_model(path)
        (found,) = onnx_runtime(onnx.load(path), feed)
        np.testing.assert_allclose(found, module(x).detach(), atol=3e-5)


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_pytorch_names_find_weights_in_pytorch_s_layout(dynamo, tmp_path):
    module, _, path = exported(cloned_layers, dynamo, tmp_path)
    model = benday.Model(path)
    model.set_outputs({"scaled": model["y"] * model.weight("gain", 1.5)})
    patterns = ["layers.1.*weight", "gain"]
    session = benday.TrainingSession(model, benday.MeanSquaredError("scaled"), trainable=patterns)
    assert len(session.trainable) == 7
    for name, parameter in module.named_parameters():
        np.testing.assert_array_equal(session.weights[name], parameter.detach(), name)
    session.weights["layers.1.linear1.weight"] = value = np.arange(63.0).reshape(9, 7)
    np.testing.assert_array_equal(session.weights["layers.1.linear1.weight"], value)
    assert (session.weights["layers.0.linear1.weight"] != value).all()
