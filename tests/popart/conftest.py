import pytest

from benday.api.compile import cache


@pytest.fixture(autouse=True)
def keyed_programs(monkeypatch):
    """Programs have no keys while the IR is observed, or once another test has registered an op."""
    monkeypatch.setattr(cache, "observers", [])
    monkeypatch.setattr(cache, "custom_ops", [])
