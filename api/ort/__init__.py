"""Inference through ONNX Runtime's Python interface."""
