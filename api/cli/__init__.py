"""The `benday` command."""
