"""Checks a model and a configuration as PopART does, and describes their step to the compiler."""
