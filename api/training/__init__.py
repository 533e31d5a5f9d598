"""The training step: losses, optimizers, and what is trained."""
