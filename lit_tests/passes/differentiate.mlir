// RUN: benday-opt %s --split-input-file -p differentiate | filecheck %s

// Only the gradient that is asked for is built.
%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<5x3xf32>
%dy = graph.input id = "dy" : tensor<2x3xf32>
%y = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<2x3xf32>
%dw = graph.gradient(%y, %dy, %w) : tensor<5x3xf32>
graph.output(%dw) id = "dw"
// CHECK:      %dy = graph.input
// CHECK-NEXT: %[[DW:.*]] = graph.matmul(%x, %dy) spec = "mk,mn->kn"
// CHECK-NEXT: graph.output(%[[DW]])

// -----

// A rule may reuse the result, and the uses of a value are summed.
%x = graph.input id = "x" : tensor<2x5xf32>
%dy = graph.input id = "dy" : tensor<2x5xf32>
%e = graph.exp(%x) : tensor<2x5xf32>
%y = graph.add(%e, %x) : tensor<2x5xf32>
%dx = graph.gradient(%y, %dy, %x) : tensor<2x5xf32>
graph.output(%dx) id = "dx"
// CHECK:      %[[E:.*]] = graph.mul(%dy, %e)
// CHECK-NEXT: %[[DX:.*]] = graph.add(%dy, %[[E]])
// CHECK-NEXT: graph.output(%[[DX]])

// -----

// No gradient passes a stop.
%x = graph.input id = "x" : tensor<2x5xf32>
%dy = graph.input id = "dy" : tensor<2x5xf32>
%s = graph.stop_gradient(%x) : tensor<2x5xf32>
%y = graph.mul(%s, %x) : tensor<2x5xf32>
%dx = graph.gradient(%y, %dy, %x) : tensor<2x5xf32>
graph.output(%dx) id = "dx"
// CHECK:      %dy = graph.input
// CHECK-NEXT: %[[DX:.*]] = graph.mul(%dy, %x)
// CHECK-NEXT: graph.output(%[[DX]])

// -----

// A custom rule takes the place of the ops' own.
%x = graph.input id = "x" : tensor<2x5xf32>
%dy = graph.input id = "dy" : tensor<2x5xf32>
%r = graph.round(%x) : tensor<2x5xf32>
%y = graph.custom_gradient(%r, %x) : tensor<2x5xf32> {
^bb0(%g: tensor<2x5xf32>):
  %minus = graph.neg(%g) : tensor<2x5xf32>
  graph.yield(%minus)
}
%dx = graph.gradient(%y, %dy, %x) : tensor<2x5xf32>
graph.output(%dx) id = "dx"
// CHECK:      %[[DX:.*]] = graph.neg(%dy)
// CHECK-NEXT: graph.output(%[[DX]])

// -----

// A gradient stays on its op's device, as many stages after the loss as the op is before it.
%x = graph.input id = "x" : tensor<2x5xf32>
%dy = graph.input id = "dy" : tensor<2x5xf32>
%e = graph.exp(%x) attributes {stage = #builtin.int<0>, device = #builtin.int<0>} : tensor<2x5xf32>
%y = graph.neg(%e) attributes {stage = #builtin.int<1>, device = #builtin.int<1>} : tensor<2x5xf32>
%dx = graph.gradient(%y, %dy, %x) attributes {stage = #builtin.int<1>, device = #builtin.int<1>} : tensor<2x5xf32>
graph.output(%dx) id = "dx"
// CHECK:      %[[DE:.*]] = graph.neg(%dy) attributes {backward, device = #builtin.int<1>, stage = #builtin.int<1>}
// CHECK-NEXT: graph.mul(%[[DE]], %e) attributes {backward, device = #builtin.int<0>, stage = #builtin.int<2>}

// -----

// A loop records what each step began with, and its gradient steps backwards.
%x = graph.input id = "x" : tensor<2x5xf32>
%dy = graph.input id = "dy" : tensor<2x5xf32>
%y = graph.for(%x) count = 3 carried = 1 : tensor<2x5xf32> {
^bb0(%h: tensor<2x5xf32>):
  %next = graph.sin(%h) : tensor<2x5xf32>
  graph.yield(%next)
}
%dx = graph.gradient(%y, %dy, %x) : tensor<2x5xf32>
graph.output(%dx) id = "dx"
// CHECK:      %[[PAST:[a-z0-9_]+]] = graph.for(%x) count = 3 carried = 1 : tensor<2x5xf32>, tensor<3x2x5xf32>
// CHECK:      graph.for(%dy, %[[PAST]]) count = 3 carried = 1 reverse
// CHECK:      graph.cos

// -----

// The root of a sum of squares takes its slope at infinity in place of zero.
%x = graph.input id = "x" : tensor<2x3xf32>
%dy = graph.input id = "dy" : tensor<2x1xf32>
%squares = graph.mul(%x, %x) : tensor<2x3xf32>
%total = graph.reduce(%squares) combiner = "add" axes = [1] : tensor<2x1xf32>
%y = graph.sqrt(%total) : tensor<2x1xf32>
%dx = graph.gradient(%y, %dy, %x) : tensor<2x3xf32>
graph.output(%dx) id = "dx"
// CHECK:      %[[Y:.*]] = graph.sqrt(%total)
// CHECK:      %[[IS_ZERO:.*]] = graph.eq(%[[Y]], %{{.*}})
// CHECK-NEXT: %[[INF:.*]] = graph.constant value = float32[inf]
// CHECK-NEXT: graph.select(%[[IS_ZERO]], %[[INF]], %[[Y]])

// -----

// Quantised codes have a float32 gradient, which crosses integer ops as if they were on floats.
%x = graph.input id = "x" : tensor<2x3xf32>
%dy = graph.input id = "dy" : tensor<3x2xf32>
%cut = graph.cast(%x) to = "int8" : tensor<2x3xi8>
%codes = graph.custom_gradient(%cut, %x) : tensor<2x3xi8> {
^bb0(%g: tensor<2x3xf32>):
  graph.yield(%g)
}
%turned = graph.transpose(%codes) perm = [1, 0] : tensor<3x2xi8>
%y = graph.cast(%turned) to = "float32" : tensor<3x2xf32>
%dx = graph.gradient(%y, %dy, %x) : tensor<2x3xf32>
graph.output(%dx) id = "dx"
// CHECK:      %[[DX:.*]] = graph.transpose(%dy) perm = [1, 0] attributes {backward} : tensor<2x3xf32>
// CHECK-NEXT: graph.output(%[[DX]])

// -----

// The gradient of a broadcast sums over a run-time axis without asking whether it is one.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 1 typical 256>} {
  %x = graph.input id = "x" : tensor<1x5xf32>
  %dy = graph.input id = "dy" : tensor<?x5xf32, #graph.ints<[n]>>
  %y = graph.broadcast(%x) shape = [n, 5] : tensor<?x5xf32, #graph.ints<[n]>>
  %dx = graph.gradient(%y, %dy, %x) : tensor<1x5xf32>
  graph.output(%dx) id = "dx"
}
// CHECK: symbol n example 1 typical 256>
// CHECK: graph.reduce(%dy) combiner = "add" axes = [0]

// -----

// The gradient of a part of a concat is a slice that starts at a run-time size.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol m example 7 typical 256>} {
  %a = graph.input id = "a" : tensor<?xf32, #graph.ints<[n]>>
  %b = graph.input id = "b" : tensor<?xf32, #graph.ints<[m]>>
  %dy = graph.input id = "dy" : tensor<?xf32, #graph.ints<[m + n]>>
  %y = graph.concat(%a, %b) axis = 0 : tensor<?xf32, #graph.ints<[m + n]>>
  %db = graph.gradient(%y, %dy, %b) : tensor<?xf32, #graph.ints<[m]>>
  graph.output(%db) id = "db"
}
// CHECK: symbol m example 7 typical 256>
// CHECK: graph.slice(%dy) starts = [n] steps = [1] shape = [m]

// -----

// A checked gradient that leaves a node may be infinite only if those of the inputs are finite.
%w = graph.weight id = "w" : tensor<5xf32>
%dy = graph.input id = "dy" : tensor<5xf32>
%y = graph.sqrt(%w) : tensor<5xf32> loc("root"("Sqrt"))
%dw = graph.gradient(%y, %dy, %w) checked : tensor<5xf32>
graph.output(%dw) id = "dw"
// CHECK:      %[[FINE:.*]] = graph.or(
// CHECK-NEXT: graph.check(%[[FINE]]) message = "it is the first whose result is not finite"
