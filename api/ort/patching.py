"""Makes `import onnxruntime` give Benday."""

import importlib
import sys
from collections.abc import Callable, Iterator
from importlib import machinery, metadata, util
from typing import Any

from . import exceptions

INTERFACE_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface this is. Libraries compare it with what they need."""
_ROOT = "onnxruntime"
_INTERNALS = "_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        texts = {"METADATA": f"Name: {_ROOT}\nVersion: {INTERFACE_VERSION}\n"}
        return texts.get(filename, _ROOT if filename == "top_level.txt" else None)

    def locate_file(self, path: Any) -> Any:
        return path


class _Finder(metadata.DistributionFinder):
    """For libraries that ask whether ONNX Runtime is installed before they import it."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if getattr(context, "name", None) in (_ROOT, None):
            yield _Distribution()


def _public(name: str) -> Any:
    benday = importlib.import_module("benday")
    if name not in benday.__all__:
        raise AttributeError(f"Benday stands in for onnxruntime, and has no {name!r}")
    return getattr(benday, name)


def _internal(name: str) -> Any:
    is_exception = name[0].isupper() and hasattr(exceptions, name)
    return getattr(exceptions, name) if is_exception else _public(name)


def _found_in(module: str) -> Callable[[str], Any]:
    return lambda name: getattr(importlib.import_module(module), name)


def _add_module(name: str, find: Callable[[str], Any], folders: list[str]) -> None:
    spec = machinery.ModuleSpec(name, None, origin="benday", is_package=True)
    spec.submodule_search_locations = folders
    module = sys.modules[name] = util.module_from_spec(spec)
    vars(module).update(__getattr__=find, __version__=INTERFACE_VERSION, __file__=__file__)
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)


def patch_onnxruntime() -> None:
    """Call it before importing a library that uses ONNX Runtime, which need not be installed."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    # If it is installed, its tools that are plain Python can still be imported.
    installed = util.find_spec(_ROOT)
    _add_module(_ROOT, _public, list((installed and installed.submodule_search_locations) or ()))
    for name in "capi", *(f"capi.{name}" for name in _INTERNALS):
        _add_module(f"{_ROOT}.{name}", _internal, [])
    _add_module(f"{_ROOT}.backend", _found_in("benday.backend"), [])
    if not installed:
        helper = _found_in(f"{__package__}.io_binding_helper")
        for name in "transformers", "transformers.io_binding_helper":
            _add_module(f"{_ROOT}.{name}", helper, [])
    sys.meta_path.insert(0, _Finder())
