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
