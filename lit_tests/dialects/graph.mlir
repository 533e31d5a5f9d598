// Each graph op that is not elementwise reads back from both of its forms.
// RUN: benday-opt %s | filecheck %s
// RUN: benday-opt %s --print-op-generic | benday-opt | filecheck %s

%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<5x3xf32>
%rate = graph.scalar id = "rate" : tensor<f32>
%odd = graph.constant value = float32[-inf, nan, 1.0e-07] shape = [3] : tensor<3xf32>
%yes = graph.constant value = bool[true] : tensor<i1>
%count = graph.iota count = 2 : tensor<2xi64>
%key = graph.seed : tensor<ui64>
%which = graph.replica : tensor<i64>
%all = graph.all_gather(%x) replicas = 3 : tensor<3x2x5xf32>
// CHECK:      %x = graph.input id = "x" : tensor<2x5xf32>
// CHECK-NEXT: %w = graph.weight id = "w" : tensor<5x3xf32>
// CHECK-NEXT: %rate = graph.scalar id = "rate" : tensor<f32>
// CHECK-NEXT: %odd = graph.constant value = float32[-inf, nan, 1.0e-07] shape = [3] : tensor<3xf32>
// CHECK-NEXT: %yes = graph.constant value = bool[true] : tensor<i1>
// CHECK-NEXT: %count = graph.iota count = 2 : tensor<2xi64>
// CHECK-NEXT: %key = graph.seed : tensor<ui64>
// CHECK-NEXT: %which = graph.replica : tensor<i64>
// CHECK-NEXT: %all = graph.all_gather(%x) replicas = 3 : tensor<3x2x5xf32>

%column = graph.reshape(%count) shape = [2, 1] : tensor<2x1xi64>
%turned = graph.transpose(%x) perm = [1, 0] : tensor<5x2xf32>
%many = graph.broadcast(%rate) shape = [2, 5] : tensor<2x5xf32>
%part = graph.slice(%x) starts = [0, 4] steps = [1, -2] shape = [2, 3] : tensor<2x3xf32>
%runs = graph.windows(%x) axes = [1] sizes = [3] strides = [2] dilations = [1] : tensor<2x2x3xf32>
%added = graph.overlap_add(%runs) shape = [2, 5] axes = [1] sizes = [3] strides = [2] dilations = [1] : tensor<2x5xf32>
%padded = graph.pad(%x, %rate) before = [1, 0] after = [0, 2] between = [1, 0] : tensor<4x7xf32>
%joined = graph.concat(%x, %part) axis = 1 : tensor<2x8xf32>
%picked = graph.gather(%x, %column) axis = 1 : tensor<2x1xf32>
%put = graph.scatter(%x, %column, %picked) axis = 1 combiner = "add" : tensor<2x5xf32>
// CHECK-NEXT: %column = graph.reshape(%count) shape = [2, 1] : tensor<2x1xi64>
// CHECK-NEXT: %turned = graph.transpose(%x) perm = [1, 0] : tensor<5x2xf32>
// CHECK-NEXT: %many = graph.broadcast(%rate) shape = [2, 5] : tensor<2x5xf32>
// CHECK-NEXT: %part = graph.slice(%x) starts = [0, 4] steps = [1, -2] shape = [2, 3] : tensor<2x3xf32>
// CHECK-NEXT: %runs = graph.windows(%x) axes = [1] sizes = [3] strides = [2] dilations = [1] : tensor<2x2x3xf32>
// CHECK-NEXT: %added = graph.overlap_add(%runs) shape = [2, 5] axes = [1] sizes = [3] strides = [2] dilations = [1] : tensor<2x5xf32>
// CHECK-NEXT: %padded = graph.pad(%x, %rate) before = [1, 0] after = [0, 2] between = [1, 0] : tensor<4x7xf32>
// CHECK-NEXT: %joined = graph.concat(%x, %part) axis = 1 : tensor<2x8xf32>
// CHECK-NEXT: %picked = graph.gather(%x, %column) axis = 1 : tensor<2x1xf32>
// CHECK-NEXT: %put = graph.scatter(%x, %column, %picked) axis = 1 combiner = "add" : tensor<2x5xf32>

%peak = graph.reduce(%x) combiner = "max" axes = [1] : tensor<2x1xf32>
%running = graph.cumulate(%x) combiner = "mul" axis = 1 : tensor<2x5xf32>
%order = graph.argsort(%x) axis = 1 descending : tensor<2x5xi64>
%y = graph.matmul(%x, %w) spec = "mk,kn->mn" attributes {stage = #builtin.int<1>} : tensor<2x3xf32>
%images = graph.input id = "images" : tensor<2x7x1x3xf32>
%filters = graph.weight id = "filters" : tensor<3x1x3x5xf32>
%maps = graph.convolution(%images, %filters) strides = [2] dilations = [1] spread = [1] before = [1] after = [1] : tensor<2x4x1x5xf32>
%shares = graph.softmax(%x) axis = 1 guarded : tensor<2x5xf32>
%normal = graph.normalize(%x, %rate) axes = [1] : tensor<2x5xf32>
%gated = graph.gelu(%x) approximate : tensor<2x5xf32>
// CHECK-NEXT: %peak = graph.reduce(%x) combiner = "max" axes = [1] : tensor<2x1xf32>
// CHECK-NEXT: %running = graph.cumulate(%x) combiner = "mul" axis = 1 : tensor<2x5xf32>
// CHECK-NEXT: %order = graph.argsort(%x) axis = 1 descending : tensor<2x5xi64>
// CHECK-NEXT: %y = graph.matmul(%x, %w) spec = "mk,kn->mn" attributes {stage = #builtin.int<1>} : tensor<2x3xf32>
// CHECK-NEXT: %images = graph.input id = "images" : tensor<2x7x1x3xf32>
// CHECK-NEXT: %filters = graph.weight id = "filters" : tensor<3x1x3x5xf32>
// CHECK-NEXT: %maps = graph.convolution(%images, %filters) strides = [2] dilations = [1] spread = [1] before = [1] after = [1] : tensor<2x4x1x5xf32>
// CHECK-NEXT: %shares = graph.softmax(%x) axis = 1 guarded : tensor<2x5xf32>
// CHECK-NEXT: %normal = graph.normalize(%x, %rate) axes = [1] : tensor<2x5xf32>
// CHECK-NEXT: %gated = graph.gelu(%x) approximate : tensor<2x5xf32>

%either = graph.if(%yes) : tensor<2x5xf32> {
  graph.yield(%x)
} {
  graph.yield(%many)
}
%stopped = graph.while(%yes) : tensor<i1> {
^bb0(%going: tensor<i1>):
  graph.yield(%going)
}
%last, %rows = graph.for(%rate, %x) count = 2 carried = 1 reverse : tensor<f32>, tensor<2x5xf32> {
^bb0(%carried: tensor<f32>, %row: tensor<5xf32>):
  graph.yield(%carried, %row)
}
// CHECK-NEXT: %either = graph.if(%yes) : tensor<2x5xf32> {
// CHECK-NEXT:   graph.yield(%x)
// CHECK-NEXT: } {
// CHECK-NEXT:   graph.yield(%many)
// CHECK-NEXT: }
// CHECK-NEXT: %stopped = graph.while(%yes) : tensor<i1> {
// CHECK-NEXT: ^bb0(%going: tensor<i1>):
// CHECK-NEXT:   graph.yield(%going)
// CHECK-NEXT: }
// CHECK-NEXT: %last, %rows = graph.for(%rate, %x) count = 2 carried = 1 reverse : tensor<f32>, tensor<2x5xf32> {
// CHECK-NEXT: ^bb0(%carried: tensor<f32>, %row: tensor<5xf32>):
// CHECK-NEXT:   graph.yield(%carried, %row)
// CHECK-NEXT: }

%fixed = graph.stop_gradient(%x) : tensor<2x5xf32>
%watched = graph.watch(%x) : tensor<2x5xf32>
%opaque = graph.barrier(%x) : tensor<2x5xf32>
%through = graph.custom_gradient(%gated, %x) : tensor<2x5xf32> {
^bb0(%dy: tensor<2x5xf32>):
  graph.yield(%dy)
}
%dw = graph.gradient(%y, %part, %w) : tensor<5x3xf32>
// CHECK-NEXT: %fixed = graph.stop_gradient(%x) : tensor<2x5xf32>
// CHECK-NEXT: %watched = graph.watch(%x) : tensor<2x5xf32>
// CHECK-NEXT: %opaque = graph.barrier(%x) : tensor<2x5xf32>
// CHECK-NEXT: %through = graph.custom_gradient(%gated, %x) : tensor<2x5xf32> {
// CHECK-NEXT: ^bb0(%dy: tensor<2x5xf32>):
// CHECK-NEXT:   graph.yield(%dy)
// CHECK-NEXT: }
// CHECK-NEXT: %dw = graph.gradient(%y, %part, %w) : tensor<5x3xf32>

%sum = graph.accumulate(%dw) id = "Accum___w" mean : tensor<5x3xf32>
graph.check(%yes) message = "an index is out of range"
%told = graph.report(%x) function = "print" argument = "x" : tensor<2x5xf32>
graph.output(%y) id = "y" sample = "final" period = 2 shared
graph.update {
  graph.assign(%sum) id = "w"
  graph.revert(%yes)
}
// CHECK-NEXT: %sum = graph.accumulate(%dw) id = "Accum___w" mean : tensor<5x3xf32>
// CHECK-NEXT: graph.check(%yes) message = "an index is out of range"
// CHECK-NEXT: %told = graph.report(%x) function = "print" argument = "x" : tensor<2x5xf32>
// CHECK-NEXT: graph.output(%y) id = "y" sample = "final" period = 2 shared
// CHECK-NEXT: graph.update {
// CHECK-NEXT:   graph.assign(%sum) id = "w"
// CHECK-NEXT:   graph.revert(%yes)
// CHECK-NEXT: }
