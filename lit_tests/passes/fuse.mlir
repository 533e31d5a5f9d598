// RUN: benday-opt %s --split-input-file -p build-step,fuse | filecheck %s

// Bias and activation become the matmul's epilogue, through a reshape.
%x = graph.input id = "x" : tensor<6x7xf32>
%w = graph.input id = "w" : tensor<7x5xf32>
%b = graph.input id = "b" : tensor<5xf32>
%h = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<6x5xf32>
%split = graph.reshape(%h) shape = [2, 3, 5] : tensor<2x3x5xf32>
%bias = graph.broadcast(%b) shape = [2, 3, 5] : tensor<2x3x5xf32>
%sum = graph.add(%split, %bias) : tensor<2x3x5xf32>
%y = graph.relu(%sum) : tensor<2x3x5xf32>
graph.output(%y) id = "y"
// CHECK:      tile.fused(%x, %w, %{{.*}}) shape = [6, 5] spec = "mk,kn->mn" : tensor<6x5xf32> {
// CHECK-NEXT:   %[[H:.*]] = tile.product
// CHECK-NEXT:   %[[B:.*]] = tile.read operand = 2
// CHECK-NEXT:   %[[SUM:.*]] = graph.add(%[[H]], %[[B]])
// CHECK-NEXT:   %[[Y:.*]] = graph.relu(%[[SUM]])
// CHECK-NEXT:   tile.write(%[[Y]]) operand = 3
// CHECK-NOT:  tile.fused
// CHECK:      pipeline.store

// -----

// A reduction and what uses it along the same rows are one kernel, with both results.
%x = graph.input id = "x" : tensor<3x5xf32>
%peak = graph.reduce(%x) combiner = "max" axes = [1] : tensor<3x1xf32>
%peaks = graph.broadcast(%peak) shape = [3, 5] : tensor<3x5xf32>
%y = graph.sub(%x, %peaks) : tensor<3x5xf32>
graph.output(%y) id = "y"
graph.output(%peak) id = "peak"
// CHECK:      tile.fused(%x) shape = [3, 5] inner = [1] : tensor<3x1xf32>, tensor<3x5xf32> {
// CHECK-NEXT:   %[[X:.*]] = tile.read operand = 0
// CHECK-NEXT:   %[[PEAK:.*]] = tile.reduce(%[[X]]) combiner = "max"
// CHECK-NEXT:   graph.sub(%[[X]], %[[PEAK]])

// -----

// A row's maximum, used along a column, is not at hand: it takes a second kernel.
%x = graph.input id = "x" : tensor<5x5xf32>
%peak = graph.reduce(%x) combiner = "max" axes = [1] : tensor<5x1xf32>
%across = graph.transpose(%peak) perm = [1, 0] : tensor<1x5xf32>
%exp = graph.exp(%x) : tensor<5x5xf32>
%peaks = graph.broadcast(%peak) shape = [5, 5] : tensor<5x5xf32>
%others = graph.broadcast(%across) shape = [5, 5] : tensor<5x5xf32>
%y = graph.sub(%peaks, %others) : tensor<5x5xf32>
graph.output(%y) id = "y"
// CHECK:      tile.fused(%x) shape = [5, 5] inner = [1] : tensor<5x1xf32>
// CHECK:      tile.fused({{.*}}) shape = [5, 5] : tensor<5x5xf32>

// -----

// Nothing fuses across a barrier.
%x = graph.input id = "x" : tensor<3x5xf32>
%exp = graph.exp(%x) : tensor<3x5xf32>
%kept = graph.barrier(%exp) : tensor<3x5xf32>
%y = graph.neg(%kept) : tensor<3x5xf32>
graph.output(%y) id = "y"
// CHECK:      graph.exp
// CHECK:      graph.barrier
// CHECK-NEXT: tile.fused

// -----

// An expectation needs no reduction, so it joins the epilogue of a product.
%x = graph.input id = "x" : tensor<3x5xf32>
%w = graph.input id = "w" : tensor<3x3xf32>
%new = graph.matmul(%x, %x) spec = "mk,nk->mn" : tensor<3x3xf32>
%is_number = graph.eq(%new, %new) : tensor<3x3xi1>
%changes = graph.expect(%is_number) message = "a NaN" : tensor<3x3xi1>
%y = graph.select(%changes, %new, %w) : tensor<3x3xf32>
graph.output(%y) id = "y"
// CHECK:     tile.product
// CHECK-NOT: tile.fused
// CHECK:     graph.expect({{.*}}) message = "a NaN" : tensor<i1>
// CHECK-NOT: tile.fused
// CHECK:     pipeline.store

// -----

// Nothing moves above the measure of a size that it uses, though its operand is ready there.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<5xf32>
  %count = graph.input id = "count" : tensor<1xi64>
  %e = graph.exp(%x) : tensor<5xf32>
  graph.measure(%count) symbols = [n]
  %rows = graph.broadcast(%e) shape = [n, 5] : tensor<?x5xf32, #graph.ints<[n]>>
  %y = graph.cumulate(%rows) combiner = "add" axis = 0 : tensor<?x5xf32, #graph.ints<[n]>>
  graph.output(%y) id = "y"
}
// CHECK:     symbol n
// CHECK-NOT: graph.broadcast
// CHECK:     graph.measure(%count) symbols = [n]
// CHECK:     graph.broadcast({{.*}}) shape = [n, 5]

// -----

// No kernel spans a measure.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<1xi64>
  %count = graph.abs(%x) : tensor<1xi64>
  graph.measure(%count) symbols = [n]
  %size = graph.sizes values = [n] shape = [1] : tensor<1xi64>
  %y = graph.add(%count, %size) : tensor<1xi64>
  graph.output(%y) id = "y"
}
// CHECK:     graph.abs
// CHECK-NOT: graph.add
// CHECK:     graph.measure
// CHECK:     tile.fused
// CHECK:     graph.add
