"""Timing each kernel of a program."""
