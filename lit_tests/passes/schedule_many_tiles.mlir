// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx2 tiles=31}' | filecheck %s

// Neither 10 strips nor 3 panels make 31 parts, but together they make 30.
%a_buffer = tile.alloc : memref<12000xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [60, 48, 200], [200, 0, 1]>
%b_buffer = tile.alloc : memref<9600xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [60, 48, 200], [0, 1, 48]>
%y_buffer = tile.alloc : memref<2880xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [60, 48], [48, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: row_parts = 10, column_parts = 3

// -----

// One long sum is shared by rows, even if each tile gets few of them.
%x_buffer = tile.alloc : memref<49152xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1536, 32], [32, 1]>
%y_buffer = tile.alloc : memref<32xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1536, 32], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %s = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%s) operand = 1
}
// CHECK: schedule = <lanes = 32, vector_axis = 0, split_axis = 1

// -----

// Short sums of 240 columns take vectors of one register, so that 30 tiles have one each.
%x_buffer = tile.alloc : memref<24000xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [100, 240], [240, 1]>
%y_buffer = tile.alloc : memref<240xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [100, 240], [0, 1]>
tile.loop(%x, %y) inner = [0] {
  %e = tile.read operand = 0 : tensor<f32>
  %s = tile.reduce(%e) combiner = "add" : tensor<f32>
  tile.write(%s) operand = 1
}
// CHECK: schedule = <lanes = 8, vector_axis = 0, split_axis = 0

// -----

// One head of 360 queries makes 30 small blocks, not 10 large ones.
%q_buffer = tile.alloc : memref<2880xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [360, 8], [8, 1]>
%k_buffer = tile.alloc : memref<560xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [70, 8], [8, 1]>
%v_buffer = tile.alloc : memref<2240xf32>
%v = tile.view(%v_buffer) : !tile.view<f32, [70, 32], [32, 1]>
%y_buffer = tile.alloc : memref<11520xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [360, 32], [32, 1]>
tile.attention(%q, %k, %v, %y) scale = float32[0.5]
// CHECK: query_block = 12,

// -----

// With few patches, 30 of the tiles share both those and the two panels.
%x_buffer = tile.alloc : memref<36992xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 34, 34, 32], [36992, 1088, 32, 1]>
%w_buffer = tile.alloc : memref<36864xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 32, 16], [18432, 512, 16, 1]>
%y_buffer = tile.alloc : memref<32768xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 32, 32, 32], [32768, 1024, 32, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: patch_parts = 15, column_parts = 2
