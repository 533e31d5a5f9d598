"""Training runs: data, epochs, checkpoints and progress."""
