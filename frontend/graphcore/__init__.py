"""One import rule for each op of the `ai.graphcore` domain."""
