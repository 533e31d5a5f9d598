"""One import rule for each op of the `ai.onnx` domain, in files by family."""
