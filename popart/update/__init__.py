"""PopART's optimizers and loss scaling, written over `Tensor`."""
