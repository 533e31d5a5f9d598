"""Benday trains and runs ONNX models on CPUs."""

__version__ = "0.1.0"
