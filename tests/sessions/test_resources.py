"""Memory and threads come back, and nothing that a file or a feed holds ends the process."""

import sys
import textwrap

import onnx
import pytest
from onnx.helper import make_node
from oracle import make_model
from session_models import classifier, normal, run_python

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
        import benday.api.compiler
        before, session = megabytes(), benday.InferenceSession(sys.argv[1])
        session.run(None, {"x0": numpy.ones((8, 1024), "f4")})
        print(megabytes() - before)
        session.close()
        print(megabytes() - before)
    """
    running, closed = measure(code, tmp_path / "m.onnx")
    assert 64 <= running < 64 * 1.4 and closed < 64 * 0.4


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
