// RUN: benday-opt %s --split-input-file -p lay-out | filecheck %s

// A load and its views become strides, and the kernel writes straight into the anchor.
%x = pipeline.stream id = "x" : memref<4x7xf32>
%x0 = pipeline.load(%x) : tensor<4x7xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<7x4xf32>
%part = graph.slice(%t) starts = [5, 1] steps = [-2, 1] shape = [3, 3] : tensor<3x3xf32>
%y = pipeline.anchor id = "y" : memref<3x3xf32>
%r = tile.fused(%part) shape = [3, 3] : tensor<3x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
pipeline.store(%r, %y)
// CHECK: builtin.module
// CHECK-NOT: tile.alloc
// CHECK: tile.view(%x) offset = 12 : !tile.view<f32, [3, 3], [-2, 7]>
// CHECK-NEXT: tile.view(%y) : !tile.view<f32, [3, 3], [3, 1]>
// CHECK-NEXT: tile.loop
// CHECK-NOT: tile.loop

// -----

// A reshape that strides cannot express is a copy.
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%flat = graph.reshape(%t) shape = [15] : tensor<15xf32>
%r = tile.fused(%flat) shape = [15] : tensor<15xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK-NEXT: tile.view(%x) : !tile.view<f32, [3, 5], [1, 3]>
// CHECK-NEXT: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK-NEXT: tile.loop
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [15], [1]>

// -----

// A barrier to fusion is no copy.
%x = pipeline.stream id = "x" : memref<3x5xf32>
%x0 = pipeline.load(%x) : tensor<3x5xf32>
%same = graph.barrier(%x0) : tensor<3x5xf32>
%r = tile.fused(%same) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.loop
// CHECK: tile.view(%x) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK-NOT: tile.write
// CHECK: graph.neg

// -----

// A result has the axis order of its input.
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%r = tile.fused(%t) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [1, 3]>

// -----

// Of two inputs, it follows the one that a kernel has made.
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%z = pipeline.stream id = "z" : memref<3x5xf32>
%z0 = pipeline.load(%z) : tensor<3x5xf32>
%h = tile.fused(%t) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%r = tile.fused(%z0, %h) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = tile.read operand = 1 : tensor<f32>
  %g = graph.add(%e, %f) : tensor<f32>
  tile.write(%g) operand = 2
}
// CHECK: builtin.module
// CHECK: graph.neg
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [1, 3]>

// -----

// A small operand that is much repeated is copied into that order, so that vectors can load it.
%x = pipeline.stream id = "x" : memref<8x3x5xf32>
%x0 = pipeline.load(%x) : tensor<8x3x5xf32>
%w = pipeline.stream id = "w" : memref<5x3xf32>
%w0 = pipeline.load(%w) : tensor<5x3xf32>
%t = graph.transpose(%w0) perm = [1, 0] : tensor<3x5xf32>
%all = graph.broadcast(%t) shape = [8, 3, 5] : tensor<8x3x5xf32>
%r = tile.fused(%x0, %all) shape = [8, 3, 5] : tensor<8x3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = tile.read operand = 1 : tensor<f32>
  %g = graph.add(%e, %f) : tensor<f32>
  tile.write(%g) operand = 2
}
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc : memref<1x3x5xf32>
// CHECK-NEXT: tile.view(%w) : !tile.view<f32, [1, 3, 5], [0, 1, 3]>
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [8, 3, 5], [0, 5, 1]>

// -----

// A local memory has the axis order of the first value that is stored in it,
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%m = pipeline.local id = "m" : memref<3x5xf32>
pipeline.store(%t, %m)
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [1, 3]>

// -----

// unless it asks for row-major order,
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%m = pipeline.local id = "m" row_major : memref<3x5xf32>
pipeline.store(%t, %m)
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [5, 1]>

// -----

// or Python sees it.
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%m = pipeline.local id = "m" : memref<3x5xf32>
pipeline.store(%t, %m)
pipeline.host_call(%m) function = "f" argument = ""
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK: pipeline.host_call(%[[B]])

// -----

// An index becomes a step of the view.
%x = pipeline.stream id = "x" : memref<4x5xf32>
pipeline.repeat over = "steps" count = 4 {
^bb0(%i: index):
  %row = pipeline.load(%x, %i) : tensor<5xf32>
  %r = tile.fused(%row) shape = [5] : tensor<5xf32> {
    %e = tile.read operand = 0 : tensor<f32>
    %f = graph.neg(%e) : tensor<f32>
    tile.write(%f) operand = 1
  }
}
// CHECK: builtin.module
// CHECK: tile.view(%x, %i) steps = [5] : !tile.view<f32, [5], [1]>

// -----

// A load is a copy if the memory changes while the value is still needed.
%w = pipeline.variable id = "w" : memref<3x5xf32>
%w0 = pipeline.load(%w) : tensor<3x5xf32>
%x = pipeline.stream id = "x" : memref<3x5xf32>
%x0 = pipeline.load(%x) : tensor<3x5xf32>
pipeline.store(%x0, %w)
%r = tile.fused(%w0) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK-NEXT: tile.view(%w) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK-NEXT: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK: tile.view(%x)
// CHECK: tile.view(%[[B]])
// CHECK: graph.neg

// -----

// An update that reads each element just before it writes it happens in place.
%w = pipeline.variable id = "w" : memref<3x3xf32>
%w0 = pipeline.load(%w) : tensor<3x3xf32>
%r = tile.fused(%w0) shape = [3, 3] : tensor<3x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
pipeline.store(%r, %w)
// CHECK: builtin.module
// CHECK-NOT: tile.alloc
// CHECK: tile.view(%w)
// CHECK-NEXT: tile.view(%w)
// CHECK-NEXT: tile.loop
// CHECK-NOT: tile.loop

// -----

// One that also reads the transpose would overwrite what it has yet to read, so it is copied.
%w = pipeline.variable id = "w" : memref<3x3xf32>
%w0 = pipeline.load(%w) : tensor<3x3xf32>
%t = graph.transpose(%w0) perm = [1, 0] : tensor<3x3xf32>
%r = tile.fused(%w0, %t) shape = [3, 3] : tensor<3x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = tile.read operand = 1 : tensor<f32>
  %g = graph.add(%e, %f) : tensor<f32>
  tile.write(%g) operand = 2
}
pipeline.store(%r, %w)
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: graph.add
// CHECK: tile.view(%[[B]])
// CHECK-NEXT: tile.view(%w)

// -----

// So is one whose old value a later kernel reads,
%w = pipeline.variable id = "w" : memref<3x3xf32>
%w0 = pipeline.load(%w) : tensor<3x3xf32>
%r = tile.fused(%w0) shape = [3, 3] : tensor<3x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%s = tile.fused(%w0) shape = [3, 3] : tensor<3x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.exp(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
pipeline.store(%r, %w)
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: graph.exp
// CHECK: tile.view(%[[B]])
// CHECK-NEXT: tile.view(%w)

// -----

// and one that is computed before the commit point.
%w = pipeline.variable id = "w" : memref<3x3xf32>
%w0 = pipeline.load(%w) : tensor<3x3xf32>
%r = tile.fused(%w0) shape = [3, 3] : tensor<3x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
pipeline.commit
pipeline.store(%r, %w)
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: pipeline.commit
// CHECK-NEXT: tile.view(%[[B]])
// CHECK-NEXT: tile.view(%w)

// -----

// A result that is only stored is written there even out of order, which is no slower than a copy.
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%y = pipeline.anchor id = "y" : memref<3x5xf32>
%r = tile.fused(%t) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
pipeline.store(%r, %y)
// CHECK: builtin.module
// CHECK-NOT: tile.alloc
// CHECK: tile.view(%y) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK: graph.neg
// CHECK-NOT: tile.loop

// -----

// With another reader it keeps its own order, and is copied.
%x = pipeline.stream id = "x" : memref<5x3xf32>
%x0 = pipeline.load(%x) : tensor<5x3xf32>
%t = graph.transpose(%x0) perm = [1, 0] : tensor<3x5xf32>
%y = pipeline.anchor id = "y" : memref<3x5xf32>
%r = tile.fused(%t) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%s = tile.fused(%r) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.exp(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
pipeline.store(%r, %y)
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 5], [1, 3]>
// CHECK: graph.exp
// CHECK: tile.view(%y) : !tile.view<f32, [3, 5], [5, 1]>

// -----

// A concat is no copy: each part is computed in its place.
%a = pipeline.stream id = "a" : memref<2x3xf32>
%a0 = pipeline.load(%a) : tensor<2x3xf32>
%b = pipeline.stream id = "b" : memref<2x4xf32>
%b0 = pipeline.load(%b) : tensor<2x4xf32>
%y = pipeline.anchor id = "y" : memref<2x7xf32>
%left = tile.fused(%a0) shape = [2, 3] : tensor<2x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%right = tile.fused(%b0) shape = [2, 4] : tensor<2x4xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%r = graph.concat(%left, %right) axis = 1 : tensor<2x7xf32>
pipeline.store(%r, %y)
// CHECK: builtin.module
// CHECK: tile.view(%y) : !tile.view<f32, [2, 3], [7, 1]>
// CHECK-NEXT: tile.loop
// CHECK: tile.view(%y) offset = 3 : !tile.view<f32, [2, 4], [7, 1]>
// CHECK-NEXT: tile.loop
// CHECK-NOT: tile.loop

// -----

// Likewise a pad, whose fill goes only to its ends.
%x = pipeline.stream id = "x" : memref<3xf32>
%x0 = pipeline.load(%x) : tensor<3xf32>
%h = tile.fused(%x0) shape = [3] : tensor<3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%zero = graph.constant value = float32[0.0] : tensor<f32>
%r = graph.pad(%h, %zero) before = [2] after = [1] between = [0] : tensor<6xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc : memref<6xf32>
// CHECK: tile.view(%[[B]]) offset = 2 : !tile.view<f32, [3], [1]>
// CHECK: graph.neg
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [2], [1]>
// CHECK: tile.view(%[[B]]) offset = 5 : !tile.view<f32, [1], [0]>
// CHECK-NOT: tile.view

// -----

// With gaps the kernel would write out of order, so its result is copied in.
%x = pipeline.stream id = "x" : memref<3xf32>
%x0 = pipeline.load(%x) : tensor<3xf32>
%h = tile.fused(%x0) shape = [3] : tensor<3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%zero = graph.constant value = float32[0.0] : tensor<f32>
%r = graph.pad(%h, %zero) before = [2] after = [3] between = [1] : tensor<10xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc : memref<10xf32>
// CHECK: graph.neg
// CHECK: tile.view(%[[B]]) offset = 2 : !tile.view<f32, [3], [2]>
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [2], [1]>
// CHECK: tile.view(%[[B]]) offset = 7 : !tile.view<f32, [3], [1]>
// CHECK: tile.view(%[[B]]) offset = 3 : !tile.view<f32, [2, 1], [2, 0]>
// CHECK-NOT: tile.view

// -----

// Only 16 nested concats share a buffer with the innermost part, which bounds the search.
%x = pipeline.stream id = "x" : memref<2xf32>
%x0 = pipeline.load(%x) : tensor<2xf32>
%c0 = tile.fused(%x0) shape = [2] : tensor<2xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  %f = graph.neg(%e) : tensor<f32>
  tile.write(%f) operand = 1
}
%c1 = graph.concat(%c0, %x0) axis = 0 : tensor<4xf32>
%c2 = graph.concat(%c1, %x0) axis = 0 : tensor<6xf32>
%c3 = graph.concat(%c2, %x0) axis = 0 : tensor<8xf32>
%c4 = graph.concat(%c3, %x0) axis = 0 : tensor<10xf32>
%c5 = graph.concat(%c4, %x0) axis = 0 : tensor<12xf32>
%c6 = graph.concat(%c5, %x0) axis = 0 : tensor<14xf32>
%c7 = graph.concat(%c6, %x0) axis = 0 : tensor<16xf32>
%c8 = graph.concat(%c7, %x0) axis = 0 : tensor<18xf32>
%c9 = graph.concat(%c8, %x0) axis = 0 : tensor<20xf32>
%c10 = graph.concat(%c9, %x0) axis = 0 : tensor<22xf32>
%c11 = graph.concat(%c10, %x0) axis = 0 : tensor<24xf32>
%c12 = graph.concat(%c11, %x0) axis = 0 : tensor<26xf32>
%c13 = graph.concat(%c12, %x0) axis = 0 : tensor<28xf32>
%c14 = graph.concat(%c13, %x0) axis = 0 : tensor<30xf32>
%c15 = graph.concat(%c14, %x0) axis = 0 : tensor<32xf32>
%c16 = graph.concat(%c15, %x0) axis = 0 : tensor<34xf32>
%c17 = graph.concat(%c16, %x0) axis = 0 : tensor<36xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc : memref<34xf32>
// CHECK-NOT: tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [2], [1]>
// CHECK: graph.neg
// CHECK: tile.alloc : memref<36xf32>

// -----

// Winograd's padded images are channels-last, however the images came.
%x = pipeline.stream id = "x" : memref<1x3x4x4xf32>
%x0 = pipeline.load(%x) : tensor<1x3x4x4xf32>
%w = pipeline.stream id = "w" : memref<1x36x3x8xf32>
%w0 = pipeline.load(%w) : tensor<1x36x3x8xf32>
%zero = graph.constant value = float32[0.0] : tensor<f32>
%padded = graph.pad(%x0, %zero) before = [0, 0, 1, 1] after = [0, 0, 1, 1] between = [0, 0, 0, 0] : tensor<1x3x6x6xf32>
%t = graph.transpose(%padded) perm = [0, 2, 3, 1] : tensor<1x6x6x3xf32>
%r = tile.fused(%t, %w0) shape = [1, 4, 4, 8] side = 4 : tensor<1x4x4x8xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [1, 6, 6, 3], [0, 18, 3, 1]>
// CHECK: tile.winograd({{.*}}) side = 4 {

// -----

// A constant with equal elements is compiled into the kernel that stores it.
%ones = graph.constant value = float32[1.0] shape = [3] : tensor<3xf32>
%y = pipeline.anchor id = "y" : memref<3xf32>
pipeline.store(%ones, %y)
// CHECK: builtin.module
// CHECK-NOT: tile.constant
// CHECK: tile.loop
// CHECK-NEXT: graph.constant value = float32[1.0] : tensor<f32>

// -----

// Any other gets a buffer, and so does an iota.
%table = graph.constant value = float32[1.0, 2.0] shape = [2] : tensor<2xf32>
%count = graph.iota count = 3 : tensor<3xi64>
%y = pipeline.anchor id = "y" : memref<2xf32>
pipeline.store(%table, %y)
%z = pipeline.anchor id = "z" : memref<3xi64>
pipeline.store(%count, %z)
// CHECK: builtin.module
// CHECK: tile.constant value = float32[1.0, 2.0] : memref<2xf32>
// CHECK: tile.constant value = int64[0, 1, 2] : memref<3xi64>

// -----

// A product's axes become batch, rows, columns and depth.
%a = pipeline.stream id = "a" : memref<7x2x3xf32>
%a0 = pipeline.load(%a) : tensor<7x2x3xf32>
%b = pipeline.stream id = "b" : memref<2x7x5xf32>
%b0 = pipeline.load(%b) : tensor<2x7x5xf32>
%r = tile.fused(%a0, %b0) shape = [2, 3, 5] spec = "kbm,bkn->bmn" : tensor<2x3x5xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: builtin.module
// CHECK: tile.view(%a) : !tile.view<f32, [2, 3, 5, 7], [3, 1, 0, 6]>
// CHECK-NEXT: tile.view(%b) : !tile.view<f32, [2, 3, 5, 7], [35, 0, 1, 5]>
// CHECK: axes = <batch = 1, rows = 1, columns = 1, depth = 1> {

// -----

// The columns are the axis that is in order where the result goes, so the factors may swap.
%a = pipeline.stream id = "a" : memref<16x7xf32>
%a0 = pipeline.load(%a) : tensor<16x7xf32>
%b = pipeline.stream id = "b" : memref<7x5xf32>
%b0 = pipeline.load(%b) : tensor<7x5xf32>
%y = pipeline.anchor id = "y" : memref<5x16xf32>
%r = tile.fused(%a0, %b0) shape = [16, 5] spec = "mk,kn->mn" : tensor<16x5xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
%t = graph.transpose(%r) perm = [1, 0] : tensor<5x16xf32>
pipeline.store(%t, %y)
// CHECK: builtin.module
// CHECK: tile.view(%b) : !tile.view<f32, [5, 16, 7], [1, 0, 5]>
// CHECK-NEXT: tile.view(%a) : !tile.view<f32, [5, 16, 7], [0, 7, 1]>
// CHECK-NEXT: tile.view(%y) : !tile.view<f32, [5, 16], [16, 1]>

// -----

// Packed panels are seen through their first column.
%a = pipeline.stream id = "a" : memref<3x7xf32>
%a0 = pipeline.load(%a) : tensor<3x7xf32>
%b = pipeline.stream id = "b" : memref<2x7x8xf32>
%b0 = pipeline.load(%b) : tensor<2x7x8xf32>
%r = tile.fused(%a0, %b0) shape = [3, 13] spec = "mk,kn->mn" packed : tensor<3x13xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: builtin.module
// CHECK: tile.view(%b) : !tile.view<f32, [3, 13, 7], [0, 0, 8]>
// CHECK: axes = <rows = 1, columns = 1, depth = 1> packed = 8 {

// -----

// A gather reads its table through an index.
%x = pipeline.stream id = "x" : memref<3x5xf32>
%x0 = pipeline.load(%x) : tensor<3x5xf32>
%i = pipeline.stream id = "i" : memref<2x5xi64>
%i0 = pipeline.load(%i) : tensor<2x5xi64>
%r = graph.gather(%x0, %i0) axis = 0 : tensor<2x5xf32>
// CHECK: builtin.module
// CHECK: tile.view(%x) : !tile.view<f32, [2, 5], [0, 1]>
// CHECK: tile.read(%{{.*}}) operand = 0 stride = 5 extent = 3

// -----

// A scatter copies the table, and then updates it in order.
%x = pipeline.stream id = "x" : memref<3x5xf32>
%x0 = pipeline.load(%x) : tensor<3x5xf32>
%i = pipeline.stream id = "i" : memref<2x5xi64>
%i0 = pipeline.load(%i) : tensor<2x5xi64>
%u = pipeline.stream id = "u" : memref<2x5xf32>
%u0 = pipeline.load(%u) : tensor<2x5xf32>
%r = graph.scatter(%x0, %i0, %u0) axis = 0 combiner = "add" : tensor<3x5xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK-NEXT: tile.view(%x)
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [2, 5], [0, 1]>
// CHECK-NEXT: tile.loop({{.*}}) inner = [0] ordered
// CHECK: graph.add
// CHECK-NEXT: tile.write({{.*}}) operand = 2 stride = 5 extent = 3

// -----

// A running sum copies the first column, and adds each later one to the one before it.
%x = pipeline.stream id = "x" : memref<3x5xf32>
%x0 = pipeline.load(%x) : tensor<3x5xf32>
%r = graph.cumulate(%x0) combiner = "add" axis = 1 : tensor<3x5xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 1], [5, 0]>
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [3, 4], [5, 1]>
// CHECK-NEXT: tile.view(%x) offset = 1 : !tile.view<f32, [3, 4], [5, 1]>
// CHECK-NEXT: tile.view(%[[B]]) offset = 1 : !tile.view<f32, [3, 4], [5, 1]>
// CHECK-NEXT: tile.loop({{.*}}) inner = [1] ordered

// -----

// Overlapping windows are added, in order, to zeros.
%x = pipeline.stream id = "x" : memref<2x3xf32>
%x0 = pipeline.load(%x) : tensor<2x3xf32>
%r = graph.overlap_add(%x0) shape = [5] axes = [0] sizes = [3] strides = [2] dilations = [1] : tensor<5xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: graph.constant value = float32[0.0]
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [2, 3], [2, 1]>
// CHECK-NEXT: tile.loop({{.*}}) inner = [0, 1] ordered

// -----

// A sort gets its axis last.
%x = pipeline.stream id = "x" : memref<3x5xf32>
%x0 = pipeline.load(%x) : tensor<3x5xf32>
%r = graph.argsort(%x0) axis = 0 descending : tensor<3x5xi64>
// CHECK: builtin.module
// CHECK: tile.view(%x) : !tile.view<f32, [5, 3], [1, 5]>
// CHECK: tile.sort({{.*}}) descending

// -----

// Attention's result lies like its queries: here, with the heads within the positions.
%x = pipeline.stream id = "x" : memref<5x2x4xf32>
%x0 = pipeline.load(%x) : tensor<5x2x4xf32>
%q = graph.transpose(%x0) perm = [1, 0, 2] : tensor<2x5x4xf32>
%r = graph.attention(%q, %q, %q) scale = float32[0.5] : tensor<2x5x4xf32>
// CHECK: builtin.module
// CHECK: %[[B:.*]] = tile.alloc
// CHECK: tile.view(%[[B]]) : !tile.view<f32, [2, 5, 4], [4, 8, 1]>
// CHECK-NEXT: tile.attention

// -----

// A check reads its condition where that is.
%x = pipeline.stream id = "x" : memref<i1>
%x0 = pipeline.load(%x) : tensor<i1>
graph.check(%x0) message = "no"
// CHECK: builtin.module
// CHECK: %[[V:.*]] = tile.view(%x) : !tile.view<i1, [], []>
// CHECK-NEXT: tile.check(%[[V]]) message = "no"

// -----

// Strides and offsets are polynomials in the run-time sizes.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol m example 7 typical 256>} {
  %x = pipeline.stream id = "x" : memref<3x?x?xf32, #graph.ints<[m, n]>>
  %x0 = pipeline.load(%x) : tensor<3x?x?xf32, #graph.ints<[m, n]>>
  %part = graph.slice(%x0) starts = [1, 0, n - 1] steps = [1, 1, -1] shape = [2, m, n] : tensor<2x?x?xf32, #graph.ints<[m, n]>>
  %y = pipeline.anchor id = "y" : memref<2x?x?xf32, #graph.ints<[m, n]>>
  pipeline.store(%part, %y)
}
// CHECK: tile.view(%x) offset = m * n + n - 1 : !tile.view<f32, [2, m, n], [m * n, n, -1]>

// -----

// A result is not written straight into a concat whose size is still to be measured.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = pipeline.stream id = "x" : memref<3xf32>
  %x0 = pipeline.load(%x) : tensor<3xf32>
  %r = tile.fused(%x0) shape = [3] : tensor<3xf32> {
    %e = tile.read operand = 0 : tensor<f32>
    %f = graph.neg(%e) : tensor<f32>
    tile.write(%f) operand = 1
  }
  %count = pipeline.stream id = "count" : memref<1xi64>
  %count0 = pipeline.load(%count) : tensor<1xi64>
  graph.measure(%count0) symbols = [n]
  %zero = graph.constant value = float32[0.0] : tensor<f32>
  %zeros = graph.broadcast(%zero) shape = [n] : tensor<?xf32, #graph.ints<[n]>>
  %all = graph.concat(%zeros, %r) axis = 0 : tensor<?xf32, #graph.ints<[n + 3]>>
  %y = pipeline.anchor id = "y" : memref<?xf32, #graph.ints<[n + 3]>>
  pipeline.store(%all, %y)
}
// CHECK: %[[R:.*]] = tile.alloc : memref<3xf32>
// CHECK: graph.neg
// CHECK: tile.measure
// CHECK: tile.view(%[[R]])
// CHECK-NEXT: tile.view(%y) offset = n :

// -----

// Words of adjacent elements are a view. Others are put together by a kernel.
%x = pipeline.stream id = "x" : memref<4x12xui8>
%x0 = pipeline.load(%x) : tensor<4x12xui8>
%along = graph.words(%x0) axis = 1 count = 4 : tensor<4x3xui32>
%down = graph.words(%x0) axis = 0 count = 4 : tensor<1x12xui32>
%y = pipeline.anchor id = "y" : memref<4x3xui32>
%z = pipeline.anchor id = "z" : memref<1x12xui32>
pipeline.store(%along, %y)
pipeline.store(%down, %z)
// CHECK:      tile.view(%x) offset = 36 : !tile.view<ui8, [1, 12], [0, 1]>
// CHECK-NEXT: tile.view(%z)
// CHECK:      graph.shl
// CHECK:      tile.view(%x) : !tile.view<ui32, [4, 3], [3, 1]>

// -----

// A scatter into zeros takes the axis order of its updates.
%u = pipeline.stream id = "u" : memref<5x7xf32>
%u0 = pipeline.load(%u) : tensor<5x7xf32>
%updates = graph.transpose(%u0) perm = [1, 0] : tensor<7x5xf32>
%indices = graph.constant value = int64[0, 2, 2, 1, 0] shape = [1, 5] : tensor<1x5xi64>
%zeros = graph.constant value = float32[0.0] shape = [7, 3] : tensor<7x3xf32>
%sums = graph.scatter(%zeros, %indices, %updates) axis = 1 combiner = "add" : tensor<7x3xf32>
%order = graph.argsort(%sums) axis = 1 : tensor<7x3xi64>
%y = pipeline.anchor id = "y" : memref<7x3xi64>
pipeline.store(%order, %y)
// CHECK: !tile.view<f32, [7, 3], [1, 7]>
