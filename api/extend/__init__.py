"""What code outside the core builds on: ops of your own, and the `popart` package."""
