"""Memory and threads come back, and nothing that a file or a feed holds ends the process."""

import sys
import textwrap

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from oracle import make_model
from session_models import classifier, normal, run_python

import benday
from benday.runtime import arena

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or limits memory")
STATUS = """
    import gc, sys, numpy, benday

    def status(name):
        return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(name))

    megabytes = lambda: status("RssAnon") / 1024
"""


def measure(code, *arguments):
    printed = run_python(textwrap.dedent(STATUS) + textwrap.dedent(code), *arguments)
    return [float(word) for word in printed.split()]


@on_linux
def test_500_sessions_leave_no_memory_threads_or_files_behind(tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx")
    code = """
        import os
        from benday.runtime import machine

        machine.available_cores = lambda: 2

        def use(count):
            for _ in range(count):
                benday.InferenceSession(sys.argv[1]).run(None, {"x": numpy.ones((3, 37), "f4")})
            return megabytes(), status("Threads"), len(os.listdir("/proc/self/fd"))

        before, after = use(20), use(500)
        print(*numpy.subtract(after, before))
    """
    memory, threads, files = measure(code, tmp_path / "m.onnx")
    assert memory < 2 and threads == 0 and files <= 0


@on_linux
def test_a_weight_is_resident_once_and_close_frees_it(tmp_path):
    nodes = [make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(16)]
    weights = {f"w{i}": normal(1024, 1024) / 32 for i in range(16)}
    onnx.save(make_model(nodes, {"x0": ("f4", [8, 1024])}, ["x16"], weights), tmp_path / "m.onnx")
    code = """
        import benday.api.compile.compilation
        before, session = megabytes(), benday.InferenceSession(sys.argv[1])
        session.run(None, {"x0": numpy.ones((8, 1024), "f4")})
        print(megabytes() - before)
        session.close()
        print(megabytes() - before)
    """
    running, closed = measure(code, tmp_path / "m.onnx")
    assert 64 <= running < 64 * 1.4 and closed < 64 * 0.4


@on_linux
@pytest.mark.parametrize("holder", ["x", "expanded"])
def test_one_huge_batch_does_not_keep_its_memory(tmp_path, holder):
    """Whether it holds what depends on the input, or only on its shape."""
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Expand", ["row", "shape"], ["expanded"]),
        make_node("MatMul", [holder, "w"], ["hidden"]),
        make_node("MatMul", ["hidden", "w"], ["sums"]),
        make_node("Add", ["sums", "x"], ["y"]),
    ]
    weights = {"w": normal(64, 64), "row": normal(1, 64)}
    onnx.save(make_model(nodes, {"x": ("f4", ["n", 64])}, ["y"], weights), tmp_path / "m.onnx")
    code = """
        session = benday.InferenceSession(sys.argv[1])
        for batches in [4], [400_000], [4] * 4:
            for rows in batches:
                session.run(None, {"x": numpy.ones((rows, 64), "f4")})
            print(megabytes())
    """
    before, huge, after = measure(code, tmp_path / "m.onnx")
    assert huge > before + 90 and after < before + 20


@pytest.mark.parametrize("gap", [1, 2, 30])
def test_sizes_that_alternate_settle(monkeypatch, gap):
    memory, sizes, allocate = arena.Arena(), [], arena.allocate_pages
    monkeypatch.setattr(arena, "allocate_pages", lambda n, x: sizes.append(n) or allocate(n, x))
    for size in [4 * arena.SMALL, *[100] * gap] * 50:
        memory(size)
    assert sizes.count(4 * arena.SMALL) <= 4


def test_a_slot_that_no_call_takes_gives_its_memory_back():
    session = benday.InferenceSession(classifier(), options=benday.Options(concurrency=2))
    first, second = session._runner.engine._slots
    first.is_busy = True
    session.run(None, {"x": np.ones((200_000, 37), "f4")})
    first.is_busy = False
    assert second.pool.arena.is_large
    session.run(None, {"x": np.ones((2, 37), "f4")})
    assert not second.pool.arena.is_large


def test_the_runtime_imports_neither_xdsl_nor_onnx():
    code = """
        import importlib, pkgutil, sys, benday.runtime
        for module in pkgutil.iter_modules(benday.runtime.__path__):
            importlib.import_module(f"benday.runtime.{module.name}")
        print(*sys.modules)
    """
    modules = set(run_python(code).split())
    assert "benday.runtime.engine" in modules and not modules & {"xdsl", "onnx"}


@on_linux
def test_mutated_models_and_feeds_end_in_results_or_benday_errors():
    results, errors = map(int, run_python("import mutations; mutations.main(range(150))").split())
    assert results + errors == 150 and min(results, errors) > 15
