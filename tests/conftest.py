import signal

import numpy as np
import onnx
import pytest
from trainers import batch, mlp
from verifying import verify_changes

from benday.api.compile import compilation
from benday.runtime import machine

# With an observer, each compilation also checks the contracts of its passes.
compilation.observers.append(lambda name, module: verify_changes(module))
# A shell's background jobs ignore Ctrl-C, and so would the processes that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENDAY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def many_cores(monkeypatch):
    """Lets sessions have as many threads as they ask for, whatever the machine has."""
    monkeypatch.setattr(machine, "available_cores", lambda: 8)
    monkeypatch.setattr(machine, "physical_cores", lambda: 8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a model and data for it."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("train.npz", **batch(0, 29))
    np.savez("test.npz", **batch(1, 12))
    np.savez("inputs.npz", x=batch()["x"])
    return tmp_path


@pytest.fixture
def compilations():
    """A list that gets an element for each compilation."""
    seen = []
    observer = lambda name, module: seen.append(name) if name == "import" else None
    compilation.observers.append(observer)
    yield seen
    compilation.observers.remove(observer)
