// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx2 tiles=2}' | filecheck %s
// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx512}' | filecheck %s --check-prefix WIDE

// Axes that step as one are merged, and the size is dynamic. Little work stays on one tile.
%x_buffer = tile.alloc : memref<42xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [2, 1, 3, 7], [21, 21, 7, 1]>
%y_buffer = tile.alloc : memref<42xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [2, 1, 3, 7], [21, 21, 7, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: %x = tile.view(%x_buffer) : !tile.view<f32, [42], [1]>
// CHECK: schedule = <lanes = 8, vector_axis = 0, dynamic_axes = [0]> {
// WIDE: schedule = <lanes = 16, vector_axis = 0, dynamic_axes = [0]> {

// -----

// The widest element type sets the number of lanes.
%x_buffer = tile.alloc : memref<42xf64>
%x = tile.view(%x_buffer) : !tile.view<f64, [42], [1]>
%y_buffer = tile.alloc : memref<42xf64>
%y = tile.view(%y_buffer) : !tile.view<f64, [42], [1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f64>
  tile.write(%e) operand = 1
}
// CHECK: schedule = <lanes = 4, vector_axis = 0, dynamic_axes = [0]> {

// -----

// A vector is no longer than its axis, which is then static.
%x_buffer = tile.alloc : memref<5xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [5], [1]>
%y_buffer = tile.alloc : memref<5xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [5], [1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: schedule = <lanes = 5, vector_axis = 0> {

// -----

// The axes are ordered as the result lies in memory.
%x_buffer = tile.alloc : memref<160xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 5, 8], [40, 8, 1]>
%y_buffer = tile.alloc : memref<160xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [4, 5, 8], [8, 32, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: %y = tile.view(%y_buffer) : !tile.view<f32, [5, 4, 8], [32, 8, 1]>
// CHECK: schedule = <lanes = 8, vector_axis = 2, dynamic_axes = [0, 1]> {

// -----

// Vectors run along another axis if the last would leave most lanes idle.
%x_buffer = tile.alloc : memref<128xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [64, 2], [1, 64]>
%y_buffer = tile.alloc : memref<128xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [64, 2], [2, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: %x = tile.view(%x_buffer) : !tile.view<f32, [2, 64], [64, 1]>
// CHECK: schedule = <lanes = 8, vector_axis = 1> {

// -----

// A nest of more than three axes has no dynamic ones.
%x_buffer = tile.alloc : memref<3458xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 5, 6, 8], [1000, 100, 10, 1]>
%y_buffer = tile.alloc : memref<960xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [4, 5, 6, 8], [240, 48, 8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: schedule = <lanes = 8, vector_axis = 3> {

// -----

// Nor has a kernel in a recurrence.
pipeline.repeat over = "steps" count = 3 {
^bb0(%i: index):
  %x_buffer = tile.alloc : memref<42xf32>
  %x = tile.view(%x_buffer) : !tile.view<f32, [42], [1]>
  %y_buffer = tile.alloc : memref<42xf32>
  %y = tile.view(%y_buffer) : !tile.view<f32, [42], [1]>
  tile.loop(%x, %y) {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK: schedule = <lanes = 8, vector_axis = 0> {

// -----

// A reduction runs on four registers at once, to hide latency.
%x_buffer = tile.alloc : memref<700xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [7, 100], [100, 1]>
%y_buffer = tile.alloc : memref<7xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [7, 100], [1, 0]>
tile.loop(%x, %y) inner = [1] {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: inner = [1] schedule = <lanes = 32, vector_axis = 1, dynamic_axes = [0]> {
// WIDE: schedule = <lanes = 64, vector_axis = 1, dynamic_axes = [0]> {

// -----

// Two reductions get two registers each, unless there are 32 registers.
%x_buffer = tile.alloc : memref<700xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [7, 100], [100, 1]>
%y_buffer = tile.alloc : memref<7xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [7, 100], [1, 0]>
tile.loop(%x, %y) inner = [1] {
  %e = tile.read operand = 0 : tensor<f32>
  %low = tile.reduce(%e) combiner = "min" : tensor<f32>
  %high = tile.reduce(%e) combiner = "max" : tensor<f32>
  %range = graph.sub(%high, %low) : tensor<f32>
  tile.write(%range) operand = 1
}
// CHECK: schedule = <lanes = 16, vector_axis = 1, dynamic_axes = [0]> {
// WIDE: schedule = <lanes = 64, vector_axis = 1, dynamic_axes = [0]> {
// WIDE-NEXT: tile.read
// WIDE-NEXT: %low

// -----

// A reduction that must gather its elements gets one register.
%x_buffer = tile.alloc : memref<298xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [100], [3]>
%y_buffer = tile.alloc : memref<1xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [100], [0]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: schedule = <lanes = 8, vector_axis = 0, dynamic_axes = [0]> {

// -----

// A sum over many rows holds a whole row in registers. The inner axis goes last, the tiles share
// it, and it is summed in blocks.
%x_buffer = tile.alloc : memref<216000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [9000, 24], [24, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [9000, 24], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: %x = tile.view(%x_buffer) : !tile.view<f32, [24, 9000], [1, 24]>
// CHECK: inner = [1] schedule = <lanes = 24, vector_axis = 0, split_axis = 1, dynamic_axes = [1], blocked_axes = [1], sum_block = 256> parallel {

// -----

// With 32 registers, such a row may be wider than the usual four.
%x_buffer = tile.alloc : memref<864000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [9000, 96], [96, 1]>
%y_buffer = tile.alloc : memref<96xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [9000, 96], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: schedule = <lanes = 32, vector_axis = 0, split_axis = 1,
// WIDE: schedule = <lanes = 96, vector_axis = 0, dynamic_axes = [1], blocked_axes = [1], sum_block = 256> {

// -----

// A maximum has no rounding error, so it needs no blocks.
%x_buffer = tile.alloc : memref<216000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [9000, 24], [24, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [9000, 24], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "max" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: schedule = <lanes = 24, vector_axis = 0, split_axis = 1, dynamic_axes = [1]> parallel {

// -----

// A cheap reduction over a short axis is written out.
%x_buffer = tile.alloc : memref<192xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 64], [64, 1]>
%y_buffer = tile.alloc : memref<64xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 64], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: schedule = <lanes = 32, vector_axis = 0, unrolled_axes = [1]> {

// -----

// A costly one keeps its loop.
%x_buffer = tile.alloc : memref<192xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 64], [64, 1]>
%y_buffer = tile.alloc : memref<64xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 64], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %a = graph.mul(%e, %e) : tensor<f32>
  %b = graph.mul(%a, %a) : tensor<f32>
  %c = graph.mul(%b, %b) : tensor<f32>
  %d = graph.mul(%c, %c) : tensor<f32>
  %f = graph.mul(%d, %d) : tensor<f32>
  %r = tile.reduce(%f) combiner = "add" : tensor<f32>
  tile.write(%r) operand = 1
}
// CHECK: schedule = <lanes = 32, vector_axis = 0> {

// -----

// The tiles share the outermost axis of a large kernel.
%x_buffer = tile.alloc : memref<102376xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [100, 1000], [1024, 1]>
%y_buffer = tile.alloc : memref<100000xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [100, 1000], [1000, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: schedule = <lanes = 8, vector_axis = 1, split_axis = 0, dynamic_axes = [0]> parallel {

// -----

// They pass over an axis that two tiles cannot share evenly.
%x_buffer = tile.alloc : memref<140000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 40000], [50000, 1]>
%y_buffer = tile.alloc : memref<120000xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 40000], [40000, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: schedule = <lanes = 8, vector_axis = 1, split_axis = 1> parallel {

// -----

// Ordered axes get neither the vectors nor the tiles.
%x_buffer = tile.alloc : memref<64000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [64, 1000], [1000, 1]>
%y_buffer = tile.alloc : memref<64000xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [64, 1000], [1000, 1]>
tile.loop(%x, %y) inner = [1] ordered {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: inner = [1] ordered schedule = <lanes = 8, vector_axis = 0, split_axis = 0, dynamic_axes = [1]> parallel {

// -----

// With no other axis, the loop is scalar and runs on one tile.
%x_buffer = tile.alloc : memref<100000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [100000], [1]>
%y_buffer = tile.alloc : memref<100000xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [100000], [1]>
tile.loop(%x, %y) inner = [0] ordered {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: inner = [0] ordered schedule = <lanes = 1, dynamic_axes = [0]> {

// -----

// Softmax stores its exponentials in the result, so that it computes them once.
%x_buffer = tile.alloc : memref<700xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [7, 100], [100, 1]>
%y_buffer = tile.alloc : memref<700xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [7, 100], [100, 1]>
tile.loop(%x, %y) inner = [1] {
  %e = tile.read operand = 0 : tensor<f32>
  %exp = graph.exp(%e) : tensor<f32>
  %sum = tile.reduce(%exp) combiner = "add" : tensor<f32>
  %share = graph.div(%exp, %sum) : tensor<f32>
  tile.write(%share) operand = 1
}
// CHECK: %exp = graph.exp(%e)
// CHECK-NEXT: tile.write(%exp) operand = 1

// -----

// Two replicas have one tile each.
pipeline.replicate count = 2 {
^bb0(%r: index):
  %x_buffer = tile.alloc : memref<100000xf32>
  %x = tile.view(%x_buffer) : !tile.view<f32, [100000], [1]>
  %y_buffer = tile.alloc : memref<100000xf32>
  %y = tile.view(%y_buffer) : !tile.view<f32, [100000], [1]>
  tile.loop(%x, %y) {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK: schedule = <lanes = 8, vector_axis = 0, dynamic_axes = [0]> {

// -----

// So have two concurrent stages.
pipeline.concurrent {
  %x_buffer = tile.alloc : memref<100000xf32>
  %x = tile.view(%x_buffer) : !tile.view<f32, [100000], [1]>
  %y_buffer = tile.alloc : memref<100000xf32>
  %y = tile.view(%y_buffer) : !tile.view<f32, [100000], [1]>
  tile.loop(%x, %y) {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
} {
  %other = tile.alloc : memref<1xf32>
}
// CHECK: schedule = <lanes = 8, vector_axis = 0, dynamic_axes = [0]> {

// -----

// The tiles share the rows of a sort.
%x_buffer = tile.alloc : memref<36xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 9], [9, 1]>
%order_buffer = tile.alloc : memref<36xi64>
%order = tile.view(%order_buffer) : !tile.view<i64, [4, 9], [9, 1]>
tile.sort(%x, %order)
// CHECK: tile.sort(%x, %order) parallel
// WIDE: tile.sort(%x, %order){{$}}

// -----

// Run-time axes merge too. However small the example, they get whole vectors and every tile.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 1 typical 256, symbol m example 1 typical 256>} {
  %x_buffer = tile.alloc : memref<?x?xf32, #graph.ints<[m, n]>>
  %x = tile.view(%x_buffer) : !tile.view<f32, [m, n], [n, 1]>
  %y_buffer = tile.alloc : memref<?x?xf32, #graph.ints<[m, n]>>
  %y = tile.view(%y_buffer) : !tile.view<f32, [m, n], [n, 1]>
  tile.loop(%x, %y) {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK: symbol m example 1 typical 256>
// CHECK: %x = tile.view(%x_buffer) : !tile.view<f32, [m * n], [1]>
// CHECK: schedule = <lanes = 8, vector_axis = 0, split_axis = 0, dynamic_axes = [0]> parallel
