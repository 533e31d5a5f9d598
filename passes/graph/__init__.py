"""Passes over tensor mathematics."""
