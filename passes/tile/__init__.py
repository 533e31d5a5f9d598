"""Passes that turn tensors into buffers and ops into scheduled kernels."""
