"""Models as people have them load, and their large weights stay in the file."""

import gc
import os
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from oracle import make_model, onnx_runtime, run

from benday.frontend.network import Network
from benday.support.dtypes import DTYPES
from benday.support.errors import ModelError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 37)).astype("f4")
W = RANDOM.normal(size=(37, 41)).astype("f4")


def linear(w=W):
    return make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": w})


def holding(*tensors):
    model = make_model([], {"x": X}, ["x"])
    model.graph.initializer.extend(tensors)
    return model


@pytest.mark.parametrize("form", ["path", "text", "side", "bytes", "proto"])
@pytest.mark.parametrize("size", [0, 5, 1024, 1031])
def test_every_type_loads_from_every_source(tmp_path, form, size):
    arrays = {str(dtype): RANDOM.integers(0, 100, size).astype(dtype) for dtype in DTYPES}
    model = holding(*(numpy_helper.from_array(a, name) for name, a in arrays.items()))
    for name, a in arrays.items():
        code = helper.np_dtype_to_tensor_dtype(a.dtype)
        model.graph.initializer.append(helper.make_tensor(f"typed {name}", code, a.shape, a))
    path = tmp_path / "m.onnx"
    source = {"bytes": model.SerializeToString(), "path": path, "text": str(path)}.get(form, model)
    if form != "proto":
        onnx.save(model, path, save_as_external_data=form == "side", size_threshold=0)
    network = Network(path if form == "side" else source)
    for name, array in network.initializers.items():
        for found in (array, network.read(name)):
            np.testing.assert_array_equal(found, arrays[name.removeprefix("typed ")], strict=True)
        assert not array.flags.writeable
    assert set(network.stored) == set(arrays if size > 1024 and form in "path text side" else ())


def test_the_callers_proto_and_ours_are_apart():
    model = linear()
    model.graph.node.insert(0, make_node("Neg", ["y"], ["z"], domain="ai.onnx"))
    before = model.SerializeToString()
    network = Network(model)
    assert model.SerializeToString() == before
    model.graph.node[0].op_type = "Abs"
    model.graph.initializer[0].raw_data = bytes(W.nbytes)
    assert [(n.domain, n.op_type) for n in network.nodes] == [("", "MatMul"), ("", "Neg")]
    np.testing.assert_array_equal(network.initializers["w"], W)


def test_unsorted_nodes_in_subgraphs_with_odd_names():
    odd = 'a "b"\n%0/\\é:'
    output = [helper.make_tensor_value_info("t", TensorProto.FLOAT, None)]
    nodes = [make_node("Exp", ["u"], ["t"]), make_node("Neg", [odd], ["u"])]
    branch = helper.make_graph(nodes, "branch", [], output)
    choice = make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    feed = {"x": X, "c": np.array(True)}
    model = make_model([choice, make_node("Abs", ["x"], [odd])], feed, ["y"])
    np.testing.assert_allclose(run(model, feed)[0], np.exp(-abs(X)), rtol=1e-6)


def test_loose_declarations():
    model = linear()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.input.append(helper.make_empty_tensor_value_info("w"))
    model.graph.value_info.append(helper.make_tensor_value_info("y", TensorProto.STRING, [9]))
    model.opset_import[0].domain = "ai.onnx"
    network = Network(model)
    assert [str(port) for port in network.inputs.values()] == ["float32[?, 37]", "float32[37, 41]"]
    assert network.opsets == {"": 17}


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    values = numpy_helper.from_array(np.float32([7, 9]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    nodes = [
        make_node("Constant", [], ["c"], sparse_value=sparse),
        make_node("Add", ["s", "c"], ["y"]),
    ]
    model = make_model(nodes, {}, ["y"])
    model.graph.sparse_initializer.append(sparse)
    assert run(model, {})[0].tolist() == [[0, 14, 0], [0, 0, 18]]


def test_large_constants_become_data(tmp_path):
    def branch(w):
        nodes = [
            make_node("Constant", [], ["w"], value=numpy_helper.from_array(w)),
            make_node("MatMul", ["x", "w"], ["product"]),
            make_node("Add", ["product", "b"], ["t"]),
        ]
        output = helper.make_tensor_value_info("t", TensorProto.FLOAT, None)
        return helper.make_graph(
            nodes, "g", [], [output], [numpy_helper.from_array(w[:, None], "b")]
        )

    nodes = [
        make_node("If", ["c"], ["y"], then_branch=branch(W), else_branch=branch(W + 1)),
        make_node("Constant", [], ["z"], value_floats=W.ravel().tolist()),
    ]
    model = make_model(nodes, {"x": X, "c": np.array(True)}, ["y", "z"])
    onnx.save(model, tmp_path / "m.onnx")
    network = Network(tmp_path / "m.onnx")
    assert len(network.constants) == 5 and len(network.stored) == 4
    assert network.proto.ByteSize() < 1000
    for c in (True, False):
        feed = {"x": X, "c": np.array(c)}
        for found, expected in zip(run(model, feed), onnx_runtime(model, feed), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "bool", "int16", "uint16", "uint32"])
def test_popart_packs_narrow_tensors(dtype):
    array = np.array([3, 0, 250, -7, 1]).astype(dtype)
    field, wide = ("uint64_data", "u8") if dtype == "uint32" else ("int32_data", "i4")
    entries = np.zeros(3 if dtype == "float16" else 5, wide)
    entries.view("u1")[: array.nbytes] = array.view("u1")
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    model = holding(TensorProto(name="t", data_type=code, dims=[5], **{field: entries.tolist()}))
    model.metadata_props.add(key="__debug_id/input/x", value="1")
    np.testing.assert_array_equal(Network(model).initializers["t"], array, strict=True)


def test_hugging_face_cache_layout(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(linear(), snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    for name, blob in (("m.onnx", "1f"), ("m.data", "2e")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    np.testing.assert_array_equal(Network(snapshot / "m.onnx").read("w"), W)


@pytest.mark.parametrize("shared", [["m.data"], ["m.onnx"], ["m.onnx", "m.data"]])
def test_blobs_that_hugging_face_repositories_share(tmp_path, shared):
    repository = tmp_path / "models--a--b"
    (repository / "blobs").mkdir(parents=True)
    (folder := repository / "snapshots" / "abc" / "onnx").mkdir(parents=True)
    onnx.save(linear(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    for name, digest in ("m.onnx", "1f" * 32), ("m.data", "2e" * 32):
        blob = (folder / name).rename(repository / "blobs" / digest)
        (folder / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            (store := tmp_path / "blobs" / digest[:2]).mkdir(parents=True)
            blob.symlink_to(blob.rename(store / digest))
    np.testing.assert_array_equal(Network(folder / "m.onnx").read("w"), W)
    # The layout opens no way to other files, such as the token that lies near the cache.
    (folder / "m.data").resolve().rename(tmp_path / "token")
    (folder / "m.data").resolve().symlink_to(tmp_path / "token")
    with pytest.raises(ModelError, match="outside the model's folder"):
        Network(folder / "m.onnx")


def test_a_side_file_for_each_tensor_needs_few_descriptors(tmp_path):
    model = holding(*(numpy_helper.from_array(W + i, f"w{i}") for i in range(150)))
    onnx.save(model, tmp_path / "m", save_as_external_data=True, all_tensors_to_one_file=False)
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    network = Network(tmp_path / "m")
    assert len(os.listdir("/dev/fd")) - before <= 128
    for i in range(150):
        np.testing.assert_array_equal(network.read(f"w{i}"), W + i)
    del network
    gc.collect()
    assert len(os.listdir("/dev/fd")) <= before


def test_a_side_file_over_two_gigabytes_is_mapped_and_not_read(tmp_path):
    count = 2**29 + 3
    with open(tmp_path / "data", "wb") as file:
        file.seek(1 + 4 * (count - 1))  # The hole takes no space.
        file.write(np.float32(5).tobytes())
    tensor = TensorProto(name="t", data_type=1, dims=[count], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="data")
    tensor.external_data.add(key="offset", value="1")
    (tmp_path / "m.onnx").write_bytes(holding(tensor).SerializeToString())
    tracemalloc.start()
    network = Network(tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert network.initializers["t"][-2:].tolist() == [0, 5] and peak < 2**20


def test_a_stored_tensor_is_read_without_the_network(tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx")
    array = pickle.loads(pickle.dumps(Network(tmp_path / "m.onnx").stored["w"])).read()
    np.testing.assert_array_equal(array, W, strict=True)
    assert array.flags.writeable and array.ctypes.data % 64 == 0


@pytest.mark.parametrize(
    "change", [lambda p: onnx.save(linear(-W), p), lambda p: os.truncate(p, 9)]
)
def test_a_file_that_changed_is_named(tmp_path, change):
    onnx.save(linear(), path := tmp_path / "m.onnx")
    network = Network(path)
    change(path)
    with pytest.raises(ModelError, match=r"m\.onnx has changed"):
        network.read("w")


def test_a_deleted_file_is_still_read(tmp_path):
    onnx.save(linear(), path := tmp_path / "m.onnx")
    network = Network(path)
    path.unlink()
    np.testing.assert_array_equal(network.read("w"), W)


def test_the_fingerprint_covers_all_but_large_values():
    def fingerprint(w):
        return Network(linear(w)).fingerprint

    assert fingerprint(W) == fingerprint(-W) == Network(linear().SerializeToString()).fingerprint
    assert len({fingerprint(w) for w in (W, W[:, 1:], W[:, :2], -W[:, :2])}) == 4
