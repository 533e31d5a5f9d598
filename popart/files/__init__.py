"""Reads and writes ONNX models, their external data, and `.popef` files."""
