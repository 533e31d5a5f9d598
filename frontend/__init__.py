"""Loading ONNX models and importing them into the graph dialect."""
