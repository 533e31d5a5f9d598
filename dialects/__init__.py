"""The graph, pipeline and tile dialects, and the `Tensor` wrapper that builds graph ops."""
