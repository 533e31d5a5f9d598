"""ONNX's file format: its messages, its tensors and their side files."""
