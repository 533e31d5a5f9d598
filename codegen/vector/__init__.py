"""Vectors, pointers, control flow and maths over `llvmlite.ir`. It knows no dialect."""
