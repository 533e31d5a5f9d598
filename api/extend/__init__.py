"""What code outside the core builds on: ops of your own, and the `popart` package.

`functions` and `ops` are public, as `benday.functions` and `benday.register_op`. The other five are
all that a front end such as `popart` may import besides the public API:

    models     reading, walking and editing ONNX models
    tensors    `Tensor`, its element types and its functions
    rules      importing nodes, with the standard rules or changed ones
    steps      variables, gradients, reductions and updates around the model
    programs   describing a program, compiling it and running it
"""
