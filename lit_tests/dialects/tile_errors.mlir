// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) offset = 1 : !tile.view<f32, [3, 5], [5, 1]>
// CHECK: elements 1 to 15 are out of bounds

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<i32, [3], [1]>
// CHECK: a view has its buffer's element type

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<f32, [3, 5], [5, 1]>
tile.loop(%v) {
  %x = tile.read operand = 1 : tensor<f32>
}
// CHECK: no such operand

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<f32, [3, 5], [5, 1]>
tile.loop(%v) {
  %x = tile.read operand = 0 : tensor<f64>
}
// CHECK: the operand holds float32

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<f32, [3, 5], [5, 1]>
%w = tile.view(%a) : !tile.view<f32, [5, 3], [1, 5]>
tile.loop(%v, %w) {
  %x = tile.read operand = 0 : tensor<f32>
}
// CHECK: views differ in shape

// -----

%a = tile.alloc : memref<3x5xf32>
%v = tile.view(%a) : !tile.view<f32, [3, 5], [5, 1]>
tile.contract(%v, %v) axes = [0, 1, 1, 1] {
  %x = tile.product : tensor<f32>
}
// CHECK: axes miscounted
