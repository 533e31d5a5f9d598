"""Running a model: options, feeds and `InferenceSession`."""
