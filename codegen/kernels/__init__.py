"""An emitter for each kernel op, and the routines that they share."""
