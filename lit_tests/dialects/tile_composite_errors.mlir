// What the Winograd and attention kernels reject, in their operands and their schedules.
// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<2880xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 3 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: a patch's side is one of [2, 4], not 3

// -----

%x_buffer = tile.alloc : memref<500xf64>
%x = tile.view(%x_buffer) : !tile.view<f64, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<2880xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the factors are float32

// -----

%x_buffer = tile.alloc : memref<450xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 9, 10, 5], [450, 50, 5, 1]>
%w_buffer = tile.alloc : memref<2880xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the images must be padded to [1, 10, 10]

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<3456xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 6, 8], [1728, 48, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the filters' channels do not fit

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<1440xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [1, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the panels do not fit the output

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<2880xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 schedule = <lanes = 16, rows = 2, patch_block = 4> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the panels' width (8) is not a multiple of lanes (16)

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<2880xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 schedule = <lanes = 8, rows = 2, patch_block = 4, column_parts = 3> epilogue = <lanes = 8> parallel {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the number of panels (2) is not a multiple of column_parts (3)

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%w_buffer = tile.alloc : memref<2880xf32>
%w = tile.view(%w_buffer) : !tile.view<f32, [2, 36, 5, 8], [1440, 40, 8, 1]>
%y_buffer = tile.alloc : memref<728xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
tile.winograd(%x, %w, %y) side = 4 schedule = <lanes = 8, rows = 3, patch_block = 4> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: patch_block (4) is not a multiple of rows (3)

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
tile.winograd_gradient(%x, %x) side = 4
// CHECK: does not verify: it takes images, a gradient and a result

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<832xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 8, 8, 13], [832, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<3456xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [2, 36, 6, 8], [1728, 48, 8, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: does not verify: the sums are float32, of rank 5

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<728xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 7, 8, 13], [728, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<3456xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 2, 36, 6, 8], [3456, 1728, 48, 8, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: does not verify: a side of the gradient (7) is not a multiple of side (4)

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<832xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 8, 8, 13], [832, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<2304xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 2, 36, 4, 8], [2304, 1152, 32, 8, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: does not verify: the sums need a row for each channel

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<832xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 8, 8, 13], [832, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<6904xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 2, 36, 6, 8], [0, 3456, 96, 16, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: does not verify: the sums of a panel have no gaps

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<832xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 8, 8, 13], [832, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<17280xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [5, 2, 36, 6, 8], [3456, 1728, 48, 8, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4
// CHECK: does not verify: each part needs at least one patch

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<832xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 8, 8, 13], [832, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<3456xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 2, 36, 6, 8], [3456, 1728, 48, 8, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4 schedule = <lanes = 8, rows = 4, patch_block = 4>
// CHECK: does not verify: the number of channels (6) is not a multiple of rows (4)

// -----

%x_buffer = tile.alloc : memref<500xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [1, 10, 10, 5], [500, 50, 5, 1]>
%dy_buffer = tile.alloc : memref<832xf32>
%dy = tile.view(%dy_buffer) : !tile.view<f32, [1, 8, 8, 13], [832, 104, 13, 1]>
%dw_buffer = tile.alloc : memref<3456xf32>
%dw = tile.view(%dw_buffer) : !tile.view<f32, [1, 2, 36, 6, 8], [3456, 1728, 48, 8, 1]>
tile.winograd_gradient(%x, %dy, %dw) side = 4 schedule = <lanes = 8, rows = 2, patch_block = 4, patch_parts = 2>
// CHECK: does not verify: patch_parts must be the result's 1

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5] biased
// CHECK: does not verify: it takes 5 views, not 4

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5, 2.0]
// CHECK: does not verify: the scale is one number

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %q, %q) scale = float32[0.5]
// CHECK: does not verify: the shapes do not fit

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %k) scale = float32[0.5]
// CHECK: does not verify: view 3 must be

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q, %q, %q, %k) scale = float32[0.5] backward
// CHECK: does not verify: the gradients must be like q, k and v

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5] schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 8, query_columns = 8, value_columns = 4, query_block = 12, panel_block = 4096, key_capacity = 32>
// CHECK: does not verify: value_columns (4) is not a multiple of lanes (8)

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5] schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 8, query_columns = 8, value_columns = 8, query_block = 9, panel_block = 4096, key_capacity = 32>
// CHECK: does not verify: query_block (9) is not a multiple of rows (6)

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5] schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 24, query_columns = 8, value_columns = 8, query_block = 12, panel_block = 4096, key_capacity = 32>
// CHECK: does not verify: tail_columns is too wide

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5] schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 8, query_columns = 8, value_columns = 8, query_block = 12, panel_block = 8, key_capacity = 32>
// CHECK: does not verify: panel_block is less than a row

// -----

%q_buffer = tile.alloc : memref<72xf32>
%q = tile.view(%q_buffer) : !tile.view<f32, [9, 8], [8, 1]>
%k_buffer = tile.alloc : memref<136xf32>
%k = tile.view(%k_buffer) : !tile.view<f32, [17, 8], [8, 1]>
tile.attention(%q, %k, %k, %q) scale = float32[0.5] schedule = <lanes = 8, rows = 6, score_columns = 16, tail_columns = 8, query_columns = 8, value_columns = 8, query_block = 12, panel_block = 4096, key_capacity = 17>
// CHECK: does not verify: key_capacity must be at least 32
