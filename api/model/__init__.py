"""`Model`: adding heads and losses to an ONNX model."""
