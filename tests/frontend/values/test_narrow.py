import ml_dtypes
import numpy as np
import onnx
import oracle
import pytest
from one_node import build, compute, sample
from onnx import helper, numpy_helper
from sized import parsed

import benday
from benday.support.dtypes import FLOAT8_E8M0, NARROW, NARROW_FLOATS, bits_of


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    return np.arange(1 << bits_of(dtype)).astype("u1").view(dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_code_is_read_and_written_back(dtype):
    x = every_value(dtype)
    np.testing.assert_array_equal(compute("Cast", x, to=code("f4")), x.astype("f4"))
    moved = compute("Transpose", x.reshape(2, -1))
    assert moved.dtype == dtype
    np.testing.assert_array_equal(moved.astype("f4"), x.reshape(2, -1).T.astype("f4"))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", [x for x in NARROW_FLOATS if x != FLOAT8_E8M0], ids=str)
def test_rounding_at_and_around_every_tie(dtype, saturate):
    levels = np.unique(every_value(dtype).astype("f4"))
    levels = levels[np.isfinite(levels)]
    ties = (levels[1:] + levels[:-1]) / 2
    far = np.array([levels[-1] * 1.02, levels[-1] * 1.2, 1e30, np.inf, -np.inf, 1e-40, -0.0], "f4")
    x = np.concatenate([levels, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), far])
    expected = (x.clip(levels[0], levels[-1]) if saturate else x).astype(dtype)
    found = compute("Cast", x, to=code(dtype), saturate=saturate)
    np.testing.assert_array_equal(found.astype("f4"), expected.astype("f4"))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_a_power_of_two(mode):
    x = np.outer(2.0 ** np.arange(-129, 127), [1, 1.001, 1.49, 1.5, 1.99]).astype("f4")
    found = compute("Cast", x, to=code(FLOAT8_E8M0), round_mode=mode)
    expected = numpy_helper.to_float8e8m0(x, True, mode)
    np.testing.assert_array_equal(found.view("u1"), expected.view("u1"))


def blocked_layer():
    codes = sample(67, 35, dtype="i1", low=-8, high=7).astype(ml_dtypes.int4)
    text = """(float[n, 67] x) => (float[n, 35] y) {
        w = DequantizeLinear<axis = 0, block_size = 16>(codes, scales)
        product = MatMul(x, w)  y = Add(product, bias)
    }"""
    model = parsed(text, 21, codes=codes, scales=sample(5, 35) / 64, bias=sample(35))
    model.ir_version = 10
    return model, {"x": sample(3, 67)}


@pytest.mark.parametrize("in_side_file", [False, True])
def test_packed_weights_are_loaded_and_saved(tmp_path, in_side_file):
    model, feed = blocked_layer()
    (expected,) = oracle.onnx_runtime(onnx.ModelProto.FromString(model.SerializeToString()), feed)
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=in_side_file, size_threshold=0)
    benday.Model(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    assert onnx.load(tmp_path / "b.onnx").graph.initializer[-1].raw_data
    for name in "aab":
        (y,) = benday.InferenceSession(tmp_path / f"{name}.onnx").run(None, feed)
        np.testing.assert_allclose(y, expected, atol=0.1)
        np.testing.assert_array_equal(y, oracle.run(*blocked_layer())[0])


def test_training_around_packed_weights(tmp_path):
    model, feed = blocked_layer()
    trainer = benday.TrainingSession(model, benday.MeanSquaredError("y"))
    assert list(trainer.trainable) == ["bias"]
    losses = [trainer.step(feed | {"labels": sample(3, 35)})["loss"] for _ in range(2)]
    assert losses[1] < losses[0]
    trainer.save_checkpoint(tmp_path / "state")
    benday.TrainingSession(model, benday.MeanSquaredError("y")).load_checkpoint(tmp_path / "state")


@pytest.mark.parametrize(
    ("dtype", "largest"), [(ml_dtypes.int4, 7), (ml_dtypes.float8_e4m3fn, 448)]
)
def test_gradients_pass_straight_through(dtype, largest):
    text = """(float[5] x) => (float[5] y) {
        codes = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(codes, scale, zero)
    }"""
    model = parsed(text, 21, scale=np.float32(0.5), zero=np.zeros((), dtype))
    x, dy = np.array([0.3, -1.1, 2.2, 0, largest], "f4"), sample(5)
    found = oracle.gradients(model, {"x": x}, [dy])["x"]
    np.testing.assert_allclose(found, dy * [1, 1, 1, 1, 0], 1e-6)


def test_packed_data_of_the_wrong_length_is_refused():
    model, _ = blocked_layer()
    model.graph.initializer[0].raw_data = bytes(1000)
    with pytest.raises(benday.ModelError, match=r'"codes" has 1000 bytes .* needs 1173'):
        benday.InferenceSession(model)


@pytest.mark.parametrize("unread", [np.array(["a"] * 2000, object), np.ones(2000, "c8")])
def test_an_initializer_that_nothing_reads_refuses_nothing(unread, tmp_path):
    model, feed = build("Neg", sample(3))
    model.graph.initializer.append(numpy_helper.from_array(unread, "unread"))
    onnx.save(model, path := tmp_path / "model.onnx")
    np.testing.assert_array_equal(benday.InferenceSession(path).run(None, feed)[0], -feed["x0"])


@pytest.mark.parametrize(
    ("nodes", "refusal"),
    [
        ("y = Equal(words, words)", "Equal .* with strings"),
        ("moved = Identity(words)  y = Cast<to = 1>(moved)", "Cast .* with strings"),
        ("y = Cast<to = 8>(x)", "Cast .* with strings"),
        ("y = Cast<to = 14>(x)", "Cast .* with complex64"),
    ],
)
def test_other_types_are_refused_when_the_session_is_made(nodes, refusal):
    model = parsed(
        f"(float[2] x) => (float[2] y) {{ {nodes} }}", words=np.array(["a", "b"], object)
    )
    with pytest.raises(benday.UnsupportedError, match=refusal):
        benday.InferenceSession(model)
