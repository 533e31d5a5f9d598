"""`Builder`, which writes ONNX models, and the lists of the ops that it has."""

from .builder import Builder
from .graphcore_ops import AiGraphcore
from .onnx_ops import AiOnnx

__all__ = ["AiGraphcore", "AiOnnx", "Builder"]
