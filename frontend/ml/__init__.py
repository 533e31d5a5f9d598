"""One import rule for each op of `ai.onnx.ml`, the domain of classical models."""

from ..registry import register_folder

register_folder(__name__)
