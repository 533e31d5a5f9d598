"""ONNX's values that kernels do not know, and the plain tensors that stand for them."""
