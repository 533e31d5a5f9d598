import signal

import pytest

from benday.api import compiler
from benday.runtime import machine

compiler.observers.append(lambda name, module: module.verify())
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
