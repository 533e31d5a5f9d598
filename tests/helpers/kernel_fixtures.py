import dataclasses

import pytest

from benday.api.compile import compilation
from benday.codegen.targets import find_target
from benday.passes.tile import schedule_contraction, schedule_loop

HOST = find_target(None)
TARGETS = {
    "host": HOST,
    # Tiny caches make small tensors take the paths that large ones do.
    "tiny caches": dataclasses.replace(HOST, l1=1024, l2=8192),
    "baseline": find_target("baseline" if HOST.is_x86 else "neon"),
}


@pytest.fixture
def targets():
    return list(TARGETS.values())


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    """Shares even small kernels among the tiles."""
    monkeypatch.setattr(schedule_loop, "PARALLEL_WORK", 64)
    monkeypatch.setattr(schedule_contraction, "PARALLEL_PRODUCTS", 64)


@pytest.fixture
def kernels(monkeypatch):
    """The kernel ops of the step that was compiled last."""
    found = []

    def collect(name, module):
        if name == "synchronise":
            found[:] = [op for op in module.ops if hasattr(op, "views")]

    monkeypatch.setattr(compilation, "observers", [*compilation.observers, collect])
    return found
