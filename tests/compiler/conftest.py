import pytest

from benday.passes.tile import schedule_contraction, schedule_loop


@pytest.fixture
def eager_threads(monkeypatch):
    """Shares even small kernels among the tiles."""
    monkeypatch.setattr(schedule_loop, "PARALLEL_WORK", 64)
    monkeypatch.setattr(schedule_contraction, "PARALLEL_PRODUCTS", 64)
