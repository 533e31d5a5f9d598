"""PopART's Python API on Benday."""
