// RUN: benday-opt %s --split-input-file -p decompose | filecheck %s

// A softmax subtracts its maximum first.
%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.softmax(%x) axis = 1 : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[PEAK:.*]] = graph.reduce(%x) combiner = "max" axes = [1]
// CHECK-NEXT: %[[WIDE:.*]] = graph.broadcast(%[[PEAK]])
// CHECK-NEXT: %[[LOW:.*]] = graph.sub(%x, %[[WIDE]])
// CHECK-NEXT: %[[E:.*]] = graph.exp(%[[LOW]])
// CHECK-NEXT: graph.reduce(%[[E]]) combiner = "add"
// CHECK:      %y = graph.mul(%[[E]],

// -----

// A normalisation takes its variance from centred values.
%x = graph.input id = "x" : tensor<2x5xf32>
%eps = graph.constant value = float32[0.5] : tensor<f32>
%y = graph.normalize(%x, %eps) axes = [1] : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[C:.*]] = graph.sub(%x,
// CHECK-NEXT: %[[SQUARE:.*]] = graph.mul(%[[C]], %[[C]])
// CHECK-NEXT: graph.reduce(%[[SQUARE]]) combiner = "add" axes = [1]
// CHECK:      graph.sqrt

// -----

// GELU is made from erf.
%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.gelu(%x) : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[ROOT:.*]] = graph.constant value = float32[0.70710677]
// CHECK-NEXT: %[[U:.*]] = graph.mul(%x, %[[ROOT]])
// CHECK-NEXT: graph.erf(%[[U]])

// -----

// A convolution is a matmul with sliding windows.
%x = graph.input id = "x" : tensor<2x7x1x3xf32>
%w = graph.weight id = "w" : tensor<3x1x3x5xf32>
%y = graph.convolution(%x, %w) strides = [2] dilations = [1] spread = [1] before = [1] after = [1] : tensor<2x4x1x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[P:.*]] = graph.pad(%x, %{{.*}}) before = [0, 1, 0, 0] after = [0, 1, 0, 0]
// CHECK-NEXT: %[[V:.*]] = graph.windows(%[[P]]) axes = [1] sizes = [3] strides = [2]
// CHECK-NEXT: %y = graph.matmul(%[[V]], %w) spec = "nxgci,igco->nxgo"

// -----

// A convolution of spread images is one for each phase, so no zero is multiplied.
%x = graph.input id = "x" : tensor<2x7x1x3xf32>
%w = graph.weight id = "w" : tensor<3x1x3x5xf32>
%y = graph.convolution(%x, %w) strides = [1] dilations = [1] spread = [2] before = [1] after = [1] : tensor<2x13x1x5xf32>
graph.output(%y) id = "y"
// CHECK:      graph.slice(%w) starts = [1, 0, 0, 0] steps = [1, 1, 1, 1] shape = [1, 1, 3, 5]
// CHECK:      graph.matmul
// CHECK:      graph.slice(%w) starts = [0, 0, 0, 0] steps = [2, 1, 1, 1] shape = [2, 1, 3, 5]
// CHECK:      graph.matmul
// CHECK:      graph.concat

// -----

// Many phases that are alike are the output channels of one convolution.
%x = graph.input id = "x" : tensor<2x7x1x3xf32>
%w = graph.weight id = "w" : tensor<11x1x3x5xf32>
%y = graph.convolution(%x, %w) strides = [1] dilations = [1] spread = [11] before = [10] after = [10] : tensor<2x77x1x5xf32>
graph.output(%y) id = "y"
// CHECK:      graph.matmul{{.*}} : tensor<2x7x1x55xf32>
// CHECK-NOT:  graph.matmul
// CHECK:      graph.output

// -----

// A matmul that reuses neither operand is a sum of products.
%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.matmul(%x, %x) spec = "kn,kn->n" : tensor<5xf32>
graph.output(%y) id = "y"
// CHECK-NOT:  graph.matmul
// CHECK:      %[[P:.*]] = graph.mul(
// CHECK-NEXT: graph.reduce(%[[P]]) combiner = "add" axes = [1] : tensor<5x1xf32>

// -----

// Spread images of a run-time size are cut to what the windows reach, so the result keeps its size.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, guard n at_least 1 "">} {
  %x = graph.input id = "x" : tensor<2x?x1x3xf32, #graph.ints<[n]>>
  %w = graph.input id = "w" : tensor<2x1x3x5xf32>
  %y = graph.convolution(%x, %w) strides = [1] dilations = [2] spread = [2] before = [2] after = [0] : tensor<2x?x1x5xf32, #graph.ints<[2 * n - 1]>>
  graph.output(%y) id = "y"
}
// CHECK: graph.slice{{.*}} shape = [2, 2 * n + 1, 1, 3]
// CHECK: graph.matmul{{.*}} : tensor<2x?x1x5xf32, #graph.ints<[2 * n - 1]>>
