"""Exports a model, or its training step, for programs in C."""
