// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx2 tiles=2}' | filecheck %s
// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx512}' | filecheck %s --check-prefix WIDE

// Attention has a register block for scores and for each kind of features. Queries are cut into
// equal blocks of at most six register blocks.
%q_buffer = tile.alloc : memref<400xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [50, 8], [8, 1]>
%k_buffer = tile.alloc : memref<560xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [70, 8], [8, 1]>
%v_buffer = tile.alloc : memref<2240xf32>
%v = tile.view(%v_buffer) : !tile.view<f32, [70, 32], [32, 1]>
%y_buffer = tile.alloc : memref<1600xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [50, 32], [32, 1]>
tile.attention(%q, %k, %v, %y) scale = float32[0.5]
// CHECK: schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 8, query_columns = 8, value_columns = 16, query_block = 30, panel_block = 5461, key_capacity = 512, prefetch = 8> parallel
// WIDE: schedule = <lanes = 16, rows = 6, score_columns = 64, tail_columns = 32, query_columns = 16, value_columns = 32,

// -----

// With many keys, a block has fewer queries, so that its scores stay in L2.
%q_buffer = tile.alloc : memref<400xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [50, 8], [8, 1]>
%k_buffer = tile.alloc : memref<20000xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [2500, 8], [8, 1]>
%v_buffer = tile.alloc : memref<80000xf32>
%v = tile.view(%v_buffer) : !tile.view<f32, [2500, 32], [32, 1]>
%y_buffer = tile.alloc : memref<1600xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [50, 32], [32, 1]>
tile.attention(%q, %k, %v, %y) scale = float32[0.5]
// CHECK: schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 8, query_columns = 8, value_columns = 16, query_block = 18, panel_block = 5461, key_capacity = 2560, prefetch = 8> parallel

// -----

// The tiles share Winograd's patches. Filters that stay in L2 for several blocks are not
// prefetched.
%x_buffer = tile.alloc : memref<147968xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 34, 34, 32], [36992, 1088, 32, 1]>
%w_buffer = tile.alloc : memref<36864xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 32, 16], [18432, 512, 16, 1]>
%y_buffer = tile.alloc : memref<131072xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [4, 32, 32, 32], [32768, 1024, 32, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, patch_block = 12, patch_parts = 2> epilogue = {{<.*>}} parallel {

// -----

// With few patches they share the panels. The one block is cut into equal strips.
%x_buffer = tile.alloc : memref<6400xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [2, 10, 10, 32], [3200, 320, 32, 1]>
%w_buffer = tile.alloc : memref<36864xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 32, 16], [18432, 512, 16, 1]>
%y_buffer = tile.alloc : memref<4096xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [2, 8, 8, 32], [2048, 256, 32, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 4, patch_block = 8, column_parts = 2, prefetch = 32> epilogue = {{<.*>}} parallel {

// -----

// Filters that do not fit in L2 leave it all to the block, and are prefetched.
%x_buffer = tile.alloc : memref<591872xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 34, 34, 128], [147968, 4352, 128, 1]>
%w_buffer = tile.alloc : memref<589824xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [8, 36, 128, 16], [73728, 2048, 16, 1]>
%y_buffer = tile.alloc : memref<524288xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [4, 32, 32, 128], [131072, 4096, 128, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, patch_block = 18, patch_parts = 2, prefetch = 32> epilogue = {{<.*>}} parallel {

// -----

// The tiles share the panels of the gradient. Its sums stay in L2 beside a shallow block.
%x_buffer = tile.alloc : memref<92480xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 34, 34, 20], [23120, 680, 20, 1]>
%dy_buffer = tile.alloc : memref<131072xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [4, 32, 32, 32], [32768, 1024, 32, 1]>
%dw_buffer = tile.alloc : memref<23040xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 2, 36, 20, 16], [23040, 11520, 320, 16, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: schedule = <lanes = 8, rows = 5, patch_block = 32, column_parts = 2, prefetch = 10> parallel

// -----

// If the result has a part for each tile, they share the patches instead.
%x_buffer = tile.alloc : memref<92480xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [4, 34, 34, 20], [23120, 680, 20, 1]>
%dy_buffer = tile.alloc : memref<65536xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [4, 32, 32, 16], [16384, 512, 16, 1]>
%dw_buffer = tile.alloc : memref<23040xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [2, 1, 36, 20, 16], [11520, 11520, 320, 16, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: schedule = <lanes = 8, rows = 5, patch_block = 32, patch_parts = 2, prefetch = 10> parallel

// -----

// Sums that cannot stay in L2 get blocks as deep as L1 allows.
%x_buffer = tile.alloc : memref<1664640xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [12, 34, 34, 120], [138720, 4080, 120, 1]>
%dy_buffer = tile.alloc : memref<1572864xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [12, 32, 32, 128], [131072, 4096, 128, 1]>
%dw_buffer = tile.alloc : memref<552960xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 8, 36, 120, 16], [552960, 69120, 1920, 16, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: schedule = <lanes = 8, rows = 6, patch_block = 384, column_parts = 2, prefetch = 1> parallel
