"""Passes that build one step as a program."""
