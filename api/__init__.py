"""Sessions, options, optimizers, losses and the command line."""
