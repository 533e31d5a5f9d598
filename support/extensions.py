"""What the user has added to the compiler, where code that has not imported it can look."""

CUSTOM_OPS: list[tuple[str, str]] = []
"""The domain and type of each op, as it was registered.

No cache key covers a Python function, so a program with one of these ops must not be cached.
"""
