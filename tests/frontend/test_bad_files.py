"""Each bad model gets one error that names the cause."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from oracle import make_model

from benday.frontend.coverage import require_supported
from benday.frontend.network import Network
from benday.support.errors import BendayError, InputError, ModelError, UnsupportedError

X = np.ones((2, 33), "f4")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def linear():
    weights = {"w": np.ones((33, 35), "f4")}
    return make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], weights)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (POINTER, "is a Git LFS pointer"),
        (b"PK\x03\x04 an archive", "is not an ONNX model"),
        (b"<!DOCTYPE html><html>", "is not an ONNX model"),
        (b"\x08\x07", "has no graph"),
        (linear().SerializeToString()[:900], "is cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_contents(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"m.onnx {message}"):
        Network(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=f"the model {message}"):
        Network(content)


def test_bad_paths(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in (("no", "does not exist"), ("", "a directory"), ("pipe", "not a regular")):
        with pytest.raises(ModelError, match=message):
            Network(tmp_path / name)
    with pytest.raises(InputError, match="not int"):
        Network(3)


def test_no_prefix_of_a_file_loads():
    data = make_model([make_node("Neg", ["x"], ["y"])], {"x": X}, ["y"]).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ModelError):
            Network(data[:length])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "has 8 bytes of data, but float32.3. needs 12"),
        ({"dims": [2000], "raw_data": bytes(4000)}, "has 4000 bytes"),
        ({"dims": [2**40], "float_data": [1]}, "has 1 values"),
        ({"dims": [-1], "float_data": [1]}, "impossible shape"),
        ({"dims": [0, 2**40, 2**40]}, "impossible shape"),
    ],
)
def test_data_that_does_not_fit_its_shape(fields, message):
    model = linear()
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=1, **fields))
    with pytest.raises(ModelError, match=f'tensor "w" .*{message}'):
        Network(model.SerializeToString())


@pytest.fixture
def split(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(linear(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx", folder / "m.data"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.unlink, "m.data does not exist"),
        (lambda side: os.truncate(side, 100), "m.data is cut short"),
        (lambda side: side.write_bytes(POINTER), "m.data is a Git LFS pointer"),
    ],
)
def test_bad_side_file(split, damage, message):
    damage(split[1])
    with pytest.raises(ModelError, match=message):
        Network(split[0])


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_side_file_outside_the_folder(split, tmp_path, route):
    path, side = split
    side.rename(outside := tmp_path / "model.data")
    side.symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    location = {"relative": "../model.data", "absolute": str(outside), "link": "m.data"}[route]
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        Network(path)


def test_side_file_without_a_folder(split):
    with pytest.raises(ModelError, match="load the model by its path"):
        Network(split[0].read_bytes())
    assert Network(split[0].read_bytes(), locate=lambda _: str(split[1])).read("w").all()


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (["ab", "ba", "ay"], 'cycle: node "b" .* node "a" .* node "b"'),
        (["yy"], "cycle"),
        (["xy", "xy"], '"y" is defined twice'),
        (["xx", "xy"], '"x" is defined twice: by an input'),
        (["qy"], 'reads "q", which nothing produces'),
        (["xa"], 'nothing produces the output "y"'),
    ],
)
def test_bad_wiring(edges, message):
    model = make_model([make_node("Neg", [a], [b]) for a, b in edges], {"x": X}, ["y"])
    with pytest.raises(ModelError, match=message):
        Network(model)


def test_unsupported_types_and_opsets():
    text, maps, future = linear(), linear(), linear()
    text.graph.input.append(helper.make_tensor_value_info("s", onnx.TensorProto.STRING, [1]))
    map_type = helper.make_map_type_proto(7, helper.make_tensor_type_proto(1, None))
    maps.graph.input.append(helper.make_value_info("q", map_type))
    future.opset_import[0].version = 999
    for model, message in ((text, '"s" .* string'), (maps, '"q" .* map'), (future, "999")):
        with pytest.raises(UnsupportedError, match=message):
            Network(model)


def test_ops_that_changed_by_opset_6_are_refused_before_it():
    nodes = [make_node("Transpose", ["x"], ["t"]), make_node("Reshape", ["t"], ["y"], shape=[66])]
    with pytest.raises(UnsupportedError, match=r"supported:\n  Reshape .*opset 4.*$"):
        require_supported(Network(make_model(nodes, {"x": X}, ["y"], opset=4)))


def calling(count, callees):
    """A model that calls f0, where the body of fi calls `callees(i)` one after another."""
    model = make_model([make_node("f0", ["x"], ["y"], domain="d")], {"x": X}, ["y"])
    for i in range(count):
        names = callees(i)
        nodes = [
            make_node(f"f{n}", [f"{k}"], [f"{k + 1}"], domain="d") for k, n in enumerate(names)
        ]
        model.functions.append(
            helper.make_function("d", f"f{i}", ["0"], [f"{len(names)}"], nodes, [])
        )
    return model


@pytest.mark.parametrize(
    ("count", "callees", "message"),
    [
        (2, lambda i: [1 - i], "recursive: f0 -> f1 -> f0"),
        (20, lambda i: [i + 1] * 10, "limit of 1,000,000 nodes"),
        (3000, lambda i: [i + 1], "nested past the limit of 30"),
    ],
)
def test_limits_on_functions(count, callees, message):
    with pytest.raises(ModelError, match=message):
        Network(calling(count, callees))


@pytest.mark.parametrize("depth", [31, 200])
def test_limit_on_subgraphs(depth):
    model = linear()
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
    graph.node.add(op_type="Neg")
    with pytest.raises(ModelError, match="nested"):
        Network(model)


def test_mutated_files_load_or_are_refused():
    model = calling(3, lambda i: [i + 1])
    model.graph.initializer.extend(linear().graph.initializer)
    model.graph.initializer.append(helper.make_tensor("h", TensorProto.FLOAT16, [2], [1, 2]))
    data = np.frombuffer(model.SerializeToString(), "u1")
    start = data.tobytes().index(np.ones(4, "f4").tobytes())
    places = np.r_[:start, start + 33 * 35 * 4 : len(data)]
    random, refused = np.random.default_rng(0), 0
    for _ in range(2000):
        mutant = data.copy()
        mutant[random.choice(places, 2)] = random.integers(0, random.choice([32, 256]), 2)
        try:
            Network(mutant.tobytes())
        except BendayError:
            refused += 1
    assert 0 < refused < 2000
