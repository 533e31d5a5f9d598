"""The C interface of an exported model, as generated code."""
