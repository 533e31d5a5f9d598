"""One import rule for each op of `com.microsoft`, which ONNX Runtime's tools write into models."""

from ..registry import register_folder

register_folder(__name__)
