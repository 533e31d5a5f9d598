import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node
from oracle import make_model
from session_models import FEATURES, batch, classifier, logits, normal, run_python

import benday
from benday.api.compile import cache as caching
from benday.api.compile import compilation
from benday.api.compile.opened_model import RecalledModel
from benday.runtime import cache

X = normal(5, FEATURES)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BENDAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def compiled(folder, monkeypatch):
    """Turns the cache on, and gets an element for each program that it did not have."""
    monkeypatch.setattr(caching, "observers", [])
    monkeypatch.setattr(caching, "custom_ops", [])
    monkeypatch.setattr(caching, "_code_stamp", lambda: caching._STAMP)
    seen, generate = [], compilation.generate
    monkeypatch.setattr(
        compilation, "generate", lambda *a, **k: seen.append(1) or generate(*a, **k)
    )
    return seen


@pytest.fixture
def path(tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def check(model, x=X, seed=0, **options):
    session = benday.InferenceSession(model, options=benday.Options(**options))
    assert_allclose(session.run(None, {"x": x})[0], logits(x, seed), atol=1e-5)
    return session


def test_a_warm_start_imports_no_compiler(path):
    code = """
        import sys, numpy, benday
        session = benday.InferenceSession(sys.argv[1])
        print(session.run(None, {"x": numpy.ones((3, 37), "f4")})[0].tolist(), session.get_inputs())
        print(*(x for x in ("onnx", "xdsl", "benday.passes") if x in sys.modules))
    """
    cold, warm = (run_python(code, path).splitlines() for _ in range(2))
    assert cold[0] == warm[0] and (cold[1], warm[1]) == ("onnx xdsl benday.passes", "")


def test_the_key_is_the_content_and_all_else_that_decides_the_code(path, compiled, monkeypatch):
    check(path)
    for same in path, path.read_bytes(), classifier():
        check(same, seed=0)
    check(path, X[:3])
    assert len(compiled) == 1
    check(path, exact=True)
    check(classifier(seed=5), seed=5)
    check(path).run(["hidden"], {"x": X})
    monkeypatch.setattr(caching, "_STAMP", "another version")
    check(path)
    assert len(compiled) == 5


def test_models_that_differ_only_in_large_weights_share_code(compiled):
    for w in normal(FEATURES, 45), normal(FEATURES, 45, seed=1):
        model = make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": w})
        assert_allclose(benday.InferenceSession(model).run(None, {"x": X})[0], X @ w, atol=1e-4)
    assert len(compiled) == 1


def test_each_program_of_a_model_is_found_by_its_guards(compiled):
    """One is for each axis, and one more for inputs that broadcast."""
    nodes = [make_node("Add", ["x", "z"], ["sum"]), make_node("CumSum", ["sum", "axis"], ["y"])]
    inputs = {"x": ("f4", ["n", 37]), "z": ("f4", ["m", 37]), "axis": ("i8", [])}
    model = make_model(nodes, inputs, ["y"])
    for rows in 3, 5:
        for z, axis in (X[:rows], 0), (X[:rows], 1), (X[:1], 1):
            (y,) = benday.InferenceSession(model).run(None, {"x": X[:rows], "z": z, "axis": axis})
            np.testing.assert_allclose(y, np.cumsum(X[:rows] + z, axis), atol=1e-5)
    assert len(compiled) == 3


@pytest.mark.parametrize("side_file", [False, True])
def test_a_file_that_changed_under_its_old_time_is_read_again(path, side_file):
    for seed in 0, 5:
        (path.parent / "side").write_bytes(b"")
        settings = {"location": "side", "size_threshold": 0, "save_as_external_data": side_file}
        if seed and side_file:
            onnx.save(classifier(seed), path.parent / "other.onnx", **settings)
        else:
            onnx.save(classifier(seed), path, **settings)
        for file in path.parent / "side", *[path] * (not seed or not side_file):
            os.utime(file, (1, 1))
        check(path, seed=seed)
        check(path, seed=seed)


def test_a_warm_session_compiles_new_shapes_after_its_file_is_gone(path, compiled):
    check(path)
    session = check(path)
    path.unlink()
    hidden, y = session.run(["hidden", "logits"], {"x": X[:1]})
    assert_allclose(y, logits(X[:1]), atol=1e-5)
    assert hidden.shape == (1, 45) and len(compiled) == 2


def test_training_steps_are_cached_whatever_the_learning_rate(path, compiled):
    def trained(optimizer, **options):
        loss, options = benday.CrossEntropy("logits"), benday.Options(**options)
        trainer = benday.TrainingSession(path, loss, optimizer, options=options)
        trainer.step(batch())
        return trainer.weights["w1"]

    trained(benday.SGD(0.5))
    warm = trained(benday.SGD(lambda step: 0.1))
    assert len(compiled) == 1
    assert_array_equal(warm, trained(benday.SGD(0.1), cache=False))

    class Frozen(benday.SGD):
        def update(self, w, g, s):
            return w + 0 * s.lr * g

    assert not np.array_equal(warm, trained(Frozen(0.1)))
    assert not np.array_equal(warm, trained(benday.SGD(0.1, maximize=True)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(file.read_bytes()[:-99] + bytes([0xCC] * 99)),
        lambda file: file.chmod(0o666),
    ],
)
def test_a_damaged_entry_is_rebuilt(path, folder, compiled, damage):
    check(path)
    for file in folder.iterdir():
        damage(file)
    check(path)
    check(path)
    assert len(compiled) == 2


def test_the_cache_is_private(path, folder, compiled, caplog):
    check(path)
    assert not any(x.stat().st_mode & 0o077 for x in (folder, *folder.iterdir()))
    folder.chmod(0o777)
    check(path)
    assert len(compiled) == 2 and "other users can write" in caplog.text


@pytest.mark.parametrize("reason", ["option", "custom op", "observer"])
def test_it_can_be_off(path, folder, reason):
    caching.custom_ops.extend([("com.example", "Snake")] * (reason == "custom op"))
    caching.observers.extend([print] * (reason == "observer"))
    check(path, cache=reason != "option")
    assert not folder.exists()


def test_a_folder_that_cannot_be_made_fails_no_run(path, folder):
    folder.write_text("a file")
    check(path)
    assert folder.read_text() == "a file"


def test_a_full_disk_fails_no_run_and_leaves_nothing(path, folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        check(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(folder.iterdir())


def test_the_entries_that_were_used_last_are_kept(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(cache._path(key), (age, age))
    for name in "notes.txt", ".e.benday.1f.tmp":
        (folder / name).write_bytes(bytes(5000))
        os.utime(folder / name, (0, 0))
    assert cache.read("a") == bytes(1000)
    cache.write("d", bytes(1000))
    assert set(map(str, folder.iterdir())) == {*map(cache._path, "acd"), str(folder / "notes.txt")}


def test_processes_that_write_one_entry_at_once_read_whole_entries():
    code = """
        import multiprocessing
        from benday.runtime import cache

        def work(number):
            for _ in range(100):
                cache.write("key", bytes([number]) * 100_000)
                content = cache.read("key")
                assert content == content[:1] * 100_000

        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(len(pool.map(work, range(3))))
    """
    assert run_python(code) == "3\n"


@pytest.mark.parametrize("kind", [int, np.bool_])
def test_an_optimizers_flags_are_in_the_key_whatever_their_type(kind):
    def trained(nesterov, **options):
        optimizer, loss = benday.SGD(momentum=0.9, nesterov=nesterov), benday.CrossEntropy("logits")
        options = benday.Options(**options)
        trainer = benday.TrainingSession(classifier(), loss, optimizer, options=options)
        trainer.step(batch())
        return trainer.weights["w1"]

    for flag in False, True:
        assert_array_equal(trained(kind(flag)), trained(flag, cache=False))
    with pytest.raises(benday.InputError, match="nesterov must be True or False, not 2"):
        trained(2)


def holding(w, form):
    """y = x @ w, with the weight in one of the forms that files have."""
    tensor, nodes = onnx.numpy_helper.from_array(w, "w"), [make_node("MatMul", ["x", "w"], ["y"])]
    if form.endswith("typed"):
        tensor = onnx.helper.make_tensor("w", tensor.data_type, w.shape, w)
    if form.startswith("constant"):
        nodes.insert(0, make_node("Constant", [], ["w"], value=tensor))
    if form.startswith("subgraph"):
        result = onnx.helper.make_tensor_value_info("t", tensor.data_type, None)
        body = onnx.helper.make_graph([make_node("MatMul", ["x", "w"], ["t"])], "g", [], [result])
        body.initializer.append(tensor)
        nodes = [make_node("If", ["c"], ["y"], then_branch=body, else_branch=body)]
    model = make_model(nodes, {"x": X.astype(w.dtype)}, ["y"], {"c": np.array(True)})
    model.graph.initializer.extend([tensor] * form.startswith("initializer"))
    return model


@pytest.mark.parametrize("columns", [3, 20, 900])
@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph"])
@pytest.mark.parametrize("field", ["raw", "typed", "side file"])
def test_no_weight_can_be_read_from_the_cache(tmp_path, folder, monkeypatch, columns, place, field):
    written, write = [], cache.write
    monkeypatch.setattr(cache, "write", lambda key, x, at: written.append(x) or write(key, x, at))
    w, path = normal(FEATURES, columns, seed=3), tmp_path / "m.onnx"
    side = {"save_as_external_data": field == "side file", "convert_attribute": True}
    onnx.save(holding(w, f"{place} {field}"), path, size_threshold=0, **side)
    for _ in range(2):
        session = benday.InferenceSession(path)
        assert_allclose(session.run(None, {"x": X})[0], X @ w, atol=1e-4)
    assert isinstance(session._runner.base.model, RecalledModel)
    assert_allclose(session.run(["y", "c"], {"x": X})[0], X @ w, atol=1e-4)
    # Small constants are part of the code, and only its encryption hides them.
    is_code = place != "initializer" and w.size <= 1024
    entries = [x.read_bytes() for x in folder.iterdir()] + written * (not is_code)
    assert not any(row[:2].tobytes() in entry for row in w for entry in entries)


def test_large_weights_that_are_not_plain_bytes_are_parsed_each_time(tmp_path, folder, compiled):
    w = normal(FEATURES, 2000).astype("f2")
    onnx.save(holding(w, "initializer typed"), tmp_path / "m.onnx")
    for _ in range(2):
        benday.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})
    assert len(compiled) == 1 and sum(x.stat().st_size for x in folder.iterdir()) < w.nbytes / 2


def test_a_copy_of_the_installation_and_model_hits_until_it_is_edited(tmp_path, path):
    def compiles(site):
        code = f"""if True:
            import sys, numpy, benday
            assert benday.__file__.startswith({str(site)!r})
            benday.InferenceSession({str(path)!r}).run(None, {{"x": numpy.ones((3, 37), "f4")}})
            print("onnx" in sys.modules)
        """
        return subprocess.check_output([sys.executable, "-c", code], cwd=site) == b"True\n"

    first, second = tmp_path / "first", tmp_path / "second"
    shutil.copytree(Path(benday.__file__).parent, first / "benday")
    assert compiles(first)
    shutil.copytree(first, second, copy_function=shutil.copy)
    os.replace(shutil.copy(path, tmp_path / "copy"), path)
    assert not compiles(second)
    status = (source := second / "benday/codegen/vector/maths.py").stat()
    source.write_text(source.read_text().replace('"""', "'''", 2))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert compiles(second)
