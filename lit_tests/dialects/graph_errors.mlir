// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.transpose(%x) perm = [1, 0] : tensor<2x5xf32>
// CHECK: result is float32[2, 5], expected float32[5, 2]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.xor(%x, %x) : tensor<2x5xf32>
// CHECK: graph.xor is not defined on float32

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%z = graph.input id = "z" : tensor<5xf32>
%y = graph.add(%x, %z) : tensor<2x5xf32>
// CHECK: graph.add takes 2 operands of one type

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.reduce(%x) combiner = "add" axes = [2] : tensor<2x5xf32>
// CHECK: axes [2] must be distinct axes of

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.bitcast(%x) to = "int64" : tensor<2x5xi64>
// CHECK: cannot read the bits of

// -----

%c = graph.constant value = float32[1.0, 2.0] shape = [3] : tensor<3xf32>
// CHECK: wrong number of elements

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.check(%x) message = "never"
// CHECK: the condition must be a boolean scalar

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.output(%x) id = "y" sample = "first"
// CHECK: sample is all, final or sum

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%c = graph.input id = "c" : tensor<i1>
%y = graph.if(%c) : tensor<2x5xf32> {
  graph.yield(%x)
} {
  graph.yield(%c)
}
// CHECK: the branches' types differ

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%s = graph.input id = "s" : tensor<f32>
%dx = graph.gradient(%x, %s, %x) : tensor<2x5xf32>
// CHECK: the seed must have the output's type

// -----

%x = graph.input id = "" : tensor<2x5xf32>
// CHECK: the float32[2, 5] tensor needs an id

// -----

%x = graph.weight id = "w" : tensor<?x5xf32>
// CHECK: needs a supported element type and every size

// -----

%x = graph.scalar id = "rate" : tensor<i7>
// CHECK: needs a supported element type and every size

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.assign(%x) id = ""
// CHECK: tensor needs an id

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.output(%x) id = "y" period = 0
// CHECK: period must be at least 1

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.accumulate(%x) id = "" : tensor<2x5xf32>
// CHECK: an accumulator needs an id

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.all_gather(%x) replicas = 0 : tensor<0x2x5xf32>
// CHECK: replicas must be at least 1

// -----

%y = graph.iota count = -1 : tensor<0xi64>
// CHECK: cannot count to -1

// -----

%y = graph.seed : tensor<i64>
// CHECK: expected uint64[]

// -----

%y = graph.replica : tensor<2xi64>
// CHECK: expected int64[]

// -----

graph.update {
  graph.update {
    pipeline.commit
  }
}
// CHECK: it cannot be inside another op

// -----

graph.update {
^bb0(%x: tensor<f32>):
  pipeline.commit
}
// CHECK: its regions take no arguments

// -----

%c = graph.input id = "c" : tensor<i1>
graph.revert(%c)
// CHECK: it must be in a graph.update

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.update {
  graph.revert(%x)
}
// CHECK: the condition must be a boolean scalar

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.report(%x) function = "sum" argument = "" : tensor<5xf32>
// CHECK: results must be like the operands

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.report(%x) function = "" argument = ""
// CHECK: it needs the name of a function

// -----

graph.update {
  graph.yield
}
// CHECK: it must end a branch, loop or gradient rule

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.if(%x) {
  graph.yield
} {
  graph.yield
}
// CHECK: the condition must be a boolean scalar

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.while(%x) : tensor<2x5xf32> {
^bb0(%a: tensor<2x5xf32>):
  graph.yield(%a)
}
// CHECK: the first carried value must be a boolean scalar

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%c = graph.input id = "c" : tensor<i1>
%y = graph.while(%c) : tensor<i1> {
^bb0(%a: tensor<i1>):
  graph.yield(%x)
}
// CHECK: carried values must keep their types

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.for(%x) count = 3 carried = 0 {
^bb0(%row: tensor<5xf32>):
  graph.yield
}
// CHECK: the body's types do not fit

// -----

graph.for count = 3 carried = 1 {
  graph.yield
}
// CHECK: it has fewer than 1 operands to carry

// -----

graph.for count = -3 carried = 0 {
  graph.yield
}
// CHECK: count must be at least 0

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.custom_gradient(%x, %x) : tensor<2x5xf32> {
  graph.yield(%x)
}
// CHECK: the rule takes one gradient

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.custom_gradient(%x, %x) : tensor<5xf32> {
^bb0(%dy: tensor<2x5xf32>):
  graph.yield(%dy)
}
// CHECK: the result must have the output's type

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.custom_gradient(%x, %x) : tensor<2x5xf32> {
^bb0(%dy: tensor<2x5xf32>):
  graph.yield
}
// CHECK: one gradient per input is due

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
graph.update {
  %dx = graph.gradient(%x, %x, %x) : tensor<2x5xf32>
}
// CHECK: it cannot be inside another op

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.barrier(%x) : tensor<2x5xf64>
// CHECK: expected float32[2, 5]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.select(%x, %x) : tensor<2x5xf32>
// CHECK: the number of operands must be 3

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.select(%x, %x, %x) : tensor<2x5xf32>
// CHECK: the condition must be boolean

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.expect(%x) message = "never" : tensor<2x5xf32>
// CHECK: the condition must be boolean

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.cast(%x) to = "real" : tensor<2x5xf32>
// CHECK: real is not a supported element type

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.reshape(%x) shape = [11] : tensor<11xf32>
// CHECK: cannot reshape float32[2, 5] to [11]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.broadcast(%x) shape = [4, 5] : tensor<4x5xf32>
// CHECK: cannot broadcast float32[2, 5] to [4, 5]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.slice(%x) starts = [0, 1] steps = [1, 2] shape = [2, 3] : tensor<2x3xf32>
// CHECK: elements 1 to 5 are outside

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.windows(%x) axes = [1] sizes = [2] strides = [0] dilations = [1] : tensor<2x4x2xf32>
// CHECK: windows must be positive

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.overlap_add(%x) shape = [7] axes = [0] sizes = [5] strides = [1] dilations = [1] : tensor<7xf32>
// CHECK: is not the windows of float32[7]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%s = graph.input id = "s" : tensor<f32>
%y = graph.pad(%x, %s) before = [0, -1] after = [0, 0] between = [0, 0] : tensor<2x4xf32>
// CHECK: padding cannot be negative

// -----

%y = graph.concat axis = 0 : tensor<2x5xf32>
// CHECK: there is nothing to concatenate

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.gather(%x, %x) axis = 1 : tensor<2x5xf32>
// CHECK: bad indices float32[2, 5]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%i = graph.input id = "i" : tensor<2x1xi64>
%y = graph.scatter(%x, %i, %x) axis = 1 combiner = "add" : tensor<2x5xf32>
// CHECK: updates are float32[2, 5], expected float32[2, 1]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.cumulate(%x) combiner = "mean" axis = 1 : tensor<2x5xf32>
// CHECK: "mean" is not one of

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.argsort(%x) axis = 1 first = 6 : tensor<2x6xi64>
// CHECK: has no 6 elements

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.matmul(%x, %x) spec = "mk,nk" : tensor<2x2xf32>
// CHECK: bad spec "mk,nk"

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.matmul(%x, %x) spec = "mk,kn->mn" : tensor<2x5xf32>
// CHECK: cannot multiply

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.convolution(%x, %x) strides = [] dilations = [] spread = [] before = [] after = [] : tensor<2x5xf32>
// CHECK: lack an axis of batch, groups or channels

// -----

%i = graph.input id = "i" : tensor<2x1xi64>
%y = graph.softmax(%i) axis = 1 : tensor<2x1xi64>
// CHECK: softmax is not defined on int64

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.normalize(%x, %x) axes = [1] : tensor<2x5xf32>
// CHECK: epsilon must be a float32 scalar

// -----

%i = graph.input id = "i" : tensor<2x1xi64>
%y = graph.gelu(%i) : tensor<2x1xi64>
// CHECK: GELU is not defined on int64

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.attention(%x, %x) scale = float32[1.0] : tensor<2x5xf32>
// CHECK: it takes q, k, v and at most one bias

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.attention(%x, %x, %x, %x) scale = float32[1.0] : tensor<2x5xf32>
// CHECK: the shapes do not fit

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.attention(%x, %x, %x) scale = float32[1.0, 2.0] : tensor<2x5xf32>
// CHECK: the scale is one float32

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%dq = graph.attention_gradient(%x, %x, %x, %x) scale = float32[1.0] : tensor<2x5xf32>
// CHECK: results must be like q, k and v

// -----

%x = graph.input id = "x" : tensor<2x6xui8>
%y = graph.words(%x) axis = 1 count = 4 : tensor<2x1xui32>
// CHECK: axis 1 of uint8[2, 6] does not make words of 4

// -----

%x = graph.input id = "x" : tensor<2x8xui8>
%y = graph.matmul(%x, %x) spec = "mk,nk->mn" factors = <uint8, int8> : tensor<2x2xi32>
// CHECK: factors <uint8, int8> are not stored as uint8 and uint8
