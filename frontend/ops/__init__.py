"""One import rule for each op of the `ai.onnx` domain, in files by family."""

from ..registry import register_folder

register_folder(__name__)
