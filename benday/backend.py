"""Benday as an `onnx.backend` module."""

from .api.backend import is_compatible, prepare, run, run_model, run_node, supports_device

__all__ = ["is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]
