"""The host program, which every tile runs: control flow, barriers and the calls of kernels."""
