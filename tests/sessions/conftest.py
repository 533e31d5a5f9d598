import pytest

from benday.api import compiler


@pytest.fixture
def compilations():
    """A list that gets an element for each compilation."""
    seen = []
    observer = lambda name, module: seen.append(name) if name == "import" else None
    compiler.observers.append(observer)
    yield seen
    compiler.observers.remove(observer)
