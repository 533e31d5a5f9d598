// What buffers, views and the bodies of kernels reject.
// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

tile.arena size = 64 scratch = 128
// CHECK: does not verify: scratch is between 0 and the size

// -----

tile.barrier
tile.arena size = 64 scratch = 0
// CHECK: does not verify: the arena is the first op of its module

// -----

%a = tile.alloc offset = -64 : memref<4xf32>
// CHECK: does not verify: the offset is negative

// -----

tile.arena size = 128 scratch = 0
%a = tile.alloc offset = 64 : memref<17xf32>
// CHECK: does not verify: bytes 64 to 132 are outside the arena's buffers, 0 to 128

// -----

tile.arena size = 128 scratch = 64
%a = tile.alloc offset = 0 : memref<4xf32>
// CHECK: does not verify: bytes 0 to 16 are outside the arena's buffers, 64 to 128

// -----

tile.arena size = 128 scratch = 0
%d = pipeline.derived id = "d" : memref<4xf32>
pipeline.prepare(%d) arena = 8 {
  %a = tile.alloc offset = 0 : memref<4xf32>
}
// CHECK: does not verify: bytes 0 to 16 are outside the arena's buffers, 0 to 8

// -----

%c = tile.constant value = float32[1.0, 2.0] : memref<3xf32>
// CHECK: does not verify: 2 elements of float32 do not fill

// -----

%c = tile.constant value = int32[1] : memref<3xf32>
// CHECK: does not verify: 1 elements of int32 do not fill

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) offset = 1 : !tile.view<f32, [3, 5], [5, 1]>
// CHECK: does not verify: elements 1 to 15 are out of bounds

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) offset = 1 : !tile.view<f32, [3], [-1]>
// CHECK: does not verify: elements -1 to 1 are out of bounds

// -----

%a = tile.alloc : memref<3x5xf32>
pipeline.repeat over = "steps" count = 4 {
^bb0(%i: index):
  %v = tile.view(%a, %i) steps = [5] : !tile.view<f32, [5], [1]>
}
// CHECK: does not verify: elements 0 to 19 are out of bounds

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) steps = [5] : !tile.view<f32, [5], [1]>
// CHECK: does not verify: one step is needed per index

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<f32, [3, 5], [1]>
// CHECK: does not verify: one stride is needed per axis

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<f32, [0], [0]>
// CHECK: does not verify: a view cannot be empty

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<i32, [3], [1]>
// CHECK: does not verify: a view has its buffer's element type

// -----

%x_buffer = tile.alloc : memref<2xi1>
%x = tile.view(%x_buffer) : !tile.view<i1, [2], [1]>
tile.check(%x) message = "no"
// CHECK: does not verify: the condition is one boolean

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  tile.barrier
}
// CHECK: does not verify: a barrier belongs in the host program

// -----

%e = tile.read operand = 0 : tensor<f32>
// CHECK: does not verify: it belongs in the body of a kernel

// -----

%p = tile.product : tensor<f32>
// CHECK: does not verify: it belongs in the body of a kernel

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 2 : tensor<f32>
}
// CHECK: does not verify: there is no operand 2

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f64>
}
// CHECK: does not verify: operand 0 holds float32

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %n = graph.constant value = int32[1] : tensor<i32>
  tile.write(%n) operand = 1
}
// CHECK: does not verify: operand 1 holds float32

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<8xf32>
}
// CHECK: does not verify: a body computes on scalars

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 stride = 2 : tensor<f32>
}
// CHECK: does not verify: a stride needs an index

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%i_buffer = tile.alloc : memref<24xi32>
%i = tile.view(%i_buffer) : !tile.view<i32, [3, 8], [8, 1]>
tile.loop(%x, %i) {
  %n = tile.read operand = 1 : tensor<i32>
  %e = tile.read(%n) operand = 0 extent = 1 : tensor<f32>
}
// CHECK: does not verify: an index is an int64 scalar

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%i_buffer = tile.alloc : memref<24xi64>
%i = tile.view(%i_buffer) : !tile.view<i64, [3, 8], [8, 1]>
tile.loop(%x, %i) {
  %n = tile.read operand = 1 : tensor<i64>
  %e = tile.read(%n) operand = 0 : tensor<f32>
}
// CHECK: does not verify: an index needs a positive extent

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%i_buffer = tile.alloc : memref<24xi64>
%i = tile.view(%i_buffer) : !tile.view<i64, [3, 8], [8, 1]>
tile.loop(%x, %i) {
  %n = tile.read operand = 1 : tensor<i64>
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e, %n) operand = 0 stride = 8 extent = 2
}
// CHECK: does not verify: elements 0 to 31 are out of bounds

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %p = tile.product : tensor<f32>
}
// CHECK: does not verify: this kernel's body cannot hold tile.product

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "mean" : tensor<f32>
}
// CHECK: does not verify: "mean" is not one of

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  %r = tile.reduce(%e) combiner = "add" : tensor<f64>
}
// CHECK: does not verify: the result has the operand's type

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x) shape = [5, 3] : tensor<5x3xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: {{.*}} does not fit the shape [5, 3]

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x) shape = [3, 5] inner = [2] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: axes [2] must be distinct axes

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x) shape = [3, 5] : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 0
}
// CHECK: does not verify: the body must write every result, and no input

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x) shape = [3, 5] packed : tensor<3x5xf32> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: only a product with a spec can be packed

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x) shape = [3, 3] spec = "mk,nk->mn" : tensor<3x3xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: a product needs two factors

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x, %x) shape = [5, 5] spec = "mk,nk->mn" : tensor<5x5xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the product is

// -----

%x = graph.input id = "x" : tensor<3x5xf32>
%y = tile.fused(%x, %x) shape = [3, 3] spec = "mk,nk->mn" side = 4 : tensor<3x3xf32> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: spec, side and inner exclude each other
