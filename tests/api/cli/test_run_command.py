"""The files that `benday run` reads and writes."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import benday_command
from numpy.testing import assert_allclose
from onnx.helper import make_node
from oracle import make_model
from session_models import FEATURES, classifier, logits, normal

X = normal(3, FEATURES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "m.onnx", save_as_external_data=True, location="m.data")
    two = make_model([make_node("Sub", ["a=b", "mask"], ["y"])], {"a=b": X, "mask": X}, ["y"])
    onnx.save(two, "two.onnx")
    Path("split=test").mkdir()
    for path in "split=test/x.npy", "features.npy":
        np.save(path, X)
    np.save("split=test/files.npy", np.array([Path("a"), None]))
    Path("split=test/._x.npy").write_bytes(b"\0\5\26\7")
    np.savez("positional.npz", X, [0, 1, 2])
    np.savez("untidy.npz", x=X, labels=[0, 1, 2], names=["a", "b"], notes={"by": "me"})
    with zipfile.ZipFile("untidy.npz", "a") as archive:
        archive.writestr("__MACOSX/._x.npy", b"\0\5\26\7")


@pytest.mark.parametrize(
    ("source", "ignored"),
    [
        ("--input x=split=test/x.npy", ""),
        ("--inputs features.npy", ""),
        ("--inputs split=test", '"files"'),
        ("--inputs positional.npz", '"arr_1"'),
        ("--inputs untidy.npz", '"labels", "names", "notes"'),
    ],
)
def test_arrays_as_people_save_them(source, ignored):
    status, _, err = benday_command(f"run m.onnx {source} -o y.npy")
    assert status == 0 and (f"ignoring {ignored}," in err if ignored else not err)
    assert_allclose(np.load("y.npy"), logits(X), atol=1e-5)


def test_a_name_and_a_path_may_both_hold_an_equals_sign():
    np.save("b=features.npy", 2 * X)
    line = "run two.onnx --input a=b=features.npy --input mask=split=test/x.npy -o y.npz"
    assert benday_command(line).status == 0 and not np.load("y.npz")["y"].any()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.onnx --input X=features.npy", 'no input "X"'),
        ("m.onnx --input x=no=such/x.npy", "cannot read no=such/x.npy"),
        ("m.onnx --input x=split=test/files.npy", "array of object"),
        ("two.onnx --inputs misspelt.npz --random", 'no input "Masks"'),
        ("two.onnx --inputs untidy.npz --random", 'no input "x"'),
        ("two.onnx --inputs positional.npz", "which input is which"),
        ("m.onnx --random --fetch hidden --fetch logits -o y.npy", "2 results"),
        ("m.onnx --random -o ./m.onnx", "would be overwritten"),
        ("m.onnx --random -o m.data", "would be overwritten"),
        ("m.onnx --inputs untidy.npz -o untidy.npz", "would be overwritten"),
        ("m.onnx --inputs split=test -o split=test/x.npy", "would be overwritten"),
        ("m.onnx --input x=features.npy -o features.npy", "would be overwritten"),
    ],
)
def test_refusals_change_no_file(line, message):
    np.savez("misspelt.npz", **{"a=b": X, "Masks": X})
    contents = lambda: {x: x.read_bytes() for x in Path().rglob("*") if x.is_file()}
    before = contents()
    status, _, err = benday_command(f"run {line}")
    assert status == 1 and message in err and contents() == before


def test_labels_and_maps_are_saved_without_pickling():
    names = {"classlabels_strings": ["no", "yes"], "domain": "ai.onnx.ml"}
    weights = {"coefficients": [-1.0] * FEATURES + [1.0] * FEATURES, "intercepts": [0.0, 0.0]}
    nodes = [
        make_node("LinearClassifier", ["x"], ["label", "scores"], **weights, **names),
        make_node("ZipMap", ["scores"], ["maps"], **names),
    ]
    onnx.save(make_model(nodes, {"x": X}, ["label", "maps"]), "linear.onnx")
    benday_command("run linear.onnx --input x=features.npy -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["label"].tolist() == ["yes" if x.sum() > 0 else "no" for x in X]
        assert_allclose(saved["maps"]["yes"], X.sum(1), 1e-5, 1e-5)
