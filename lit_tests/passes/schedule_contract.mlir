// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx2 tiles=2}' | filecheck %s
// RUN: benday-opt %s --split-input-file -p 'schedule{target=avx512}' | filecheck %s --check-prefix WIDE

// The register block is the target's. A small product is one cache block on one tile, and its
// epilogue takes a row of the register block at once.
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 64, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<1280xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 64, 20], [0, 1, 64]>
%y_buffer = tile.alloc : memref<768xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 64], [64, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 64, depth_block = 20> epilogue = <lanes = 16, prefetch_views = [2]> {
// WIDE: schedule = <lanes = 16, rows = 6, columns = 64,

// -----

// A narrower panel leaves registers for more rows, which are shared evenly among the strips.
%a_buffer = tile.alloc : memref<400xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [20, 8, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<160xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [20, 8, 20], [0, 1, 8]>
%y_buffer = tile.alloc : memref<160xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [20, 8], [8, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 10, columns = 8, row_block = 20, column_block = 8, depth_block = 20> epilogue = {{<.*>}} {

// -----

// A single strip has its number of rows compiled in.
%a_buffer = tile.alloc : memref<100xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [5, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [5, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<80xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [5, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 5, columns = 16, row_block = 5, column_block = 16, depth_block = 20, static_rows> epilogue = {{<.*>}} {

// -----

// Every product gets an axis of rows, of columns and of depth.
%a_buffer = tile.alloc : memref<20xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16, 20], [0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16, 20], [1, 16]>
%y_buffer = tile.alloc : memref<16xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [16], [1]>
tile.contract(%a, %b, %y) axes = <columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: %a = tile.view(%a_buffer) : !tile.view<f32, [1, 16, 20], [0, 0, 1]>
// CHECK: axes = <rows = 1, columns = 1, depth = 1>

// -----

// Rows are sorted by their strides in the left operand, and merged.
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [4, 3, 16, 20], [20, 80, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [4, 3, 16, 20], [0, 0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [4, 3, 16], [16, 64, 1]>
tile.contract(%a, %b, %y) axes = <rows = 2, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: %a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>

// -----

// Rows that are evenly spaced only in the left operand stay apart, but form one line.
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [3, 4, 16, 20], [80, 20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [3, 4, 16, 20], [0, 0, 1, 16]>
%y_buffer = tile.alloc : memref<264xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 4, 16], [100, 16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 2, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, line_axes = 2> epilogue = {{<.*>}} {

// -----

// If the line is too short for a register block, the longest row axis takes its place.
%a_buffer = tile.alloc : memref<590xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 2, 16, 20], [50, 20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 2, 16, 20], [0, 0, 1, 16]>
%y_buffer = tile.alloc : memref<384xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 2, 16], [32, 16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 2, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: %a = tile.view(%a_buffer) : !tile.view<f32, [2, 12, 16, 20], [20, 50, 0, 1]>

// -----

// Column axes that do not merge with the last become batch axes.
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 3, 16, 20], [20, 0, 0, 1]>
%b_buffer = tile.alloc : memref<1120xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 3, 16, 20], [0, 400, 1, 16]>
%y_buffer = tile.alloc : memref<576xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 3, 16], [48, 16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 2, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: %a = tile.view(%a_buffer) : !tile.view<f32, [3, 12, 16, 20], [0, 20, 0, 1]>
// CHECK: axes = <batch = 1, rows = 1, columns = 1, depth = 1>

// -----

// Depth is sorted by its strides in the left operand. With several depth axes, a short innermost
// one is written out.
%a_buffer = tile.alloc : memref<94xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 3, 5], [1, 0, 1, 20]>
%b_buffer = tile.alloc : memref<240xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 3, 5], [0, 1, 16, 48]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 2> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: %a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 5, 3], [1, 0, 20, 1]>
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 5, unroll = 4> epilogue = {{<.*>}} {

// -----

// Only the first depth axis is cut into blocks. If one step of it overflows the cache, the longest
// of the outer ones goes first.
%a_buffer = tile.alloc : memref<18991xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 2, 90, 80], [1, 0, 10000, 100, 1]>
%b_buffer = tile.alloc : memref<230400xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 2, 90, 80], [0, 1, 115200, 1280, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 3> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: %a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 90, 2, 80], [1, 0, 100, 10000, 1]>

// -----

// The tiles share the rows of a tall product,
%a_buffer = tile.alloc : memref<38400xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [600, 16, 64], [64, 0, 1]>
%b_buffer = tile.alloc : memref<1024xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [600, 16, 64], [0, 1, 16]>
%y_buffer = tile.alloc : memref<9600xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [600, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 300, column_block = 16, depth_block = 64, row_parts = 2, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// the columns of a wide one,
%a_buffer = tile.alloc : memref<384xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [6, 640, 64], [64, 0, 1]>
%b_buffer = tile.alloc : memref<40960xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [6, 640, 64], [0, 1, 640]>
%y_buffer = tile.alloc : memref<3840xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [6, 640], [640, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 6, column_block = 320, depth_block = 64, column_parts = 2, static_rows, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// and the batch if there is one.
%a_buffer = tile.alloc : memref<12288xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [4, 48, 32, 64], [3072, 64, 0, 1]>
%b_buffer = tile.alloc : memref<8192xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [4, 48, 32, 64], [2048, 0, 1, 32]>
%y_buffer = tile.alloc : memref<6144xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [4, 48, 32], [1536, 32, 1]>
tile.contract(%a, %b, %y) axes = <batch = 1, rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 48, column_block = 32, depth_block = 64, batch_parts = 2, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// The right operand is copied if it is transposed,
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 20, 1]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, pack_rhs> epilogue = {{<.*>}} {

// -----

// if its rows end within a vector,
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 13, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<260xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 13, 20], [0, 1, 13]>
%y_buffer = tile.alloc : memref<156xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 13], [13, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, pack_rhs> epilogue = {{<.*>}} {

// -----

// or if its rows are far apart and more than two strips read them.
%a_buffer = tile.alloc : memref<360xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [18, 64, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<1280xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [18, 64, 20], [0, 1, 64]>
%y_buffer = tile.alloc : memref<1152xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [18, 64], [64, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 18, column_block = 64, depth_block = 20, pack_rhs> epilogue = {{<.*>}} {

// -----

// A transposed left operand is copied if its steps of depth would evict each other.
%a_buffer = tile.alloc : memref<122880xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [240, 16, 512], [1, 0, 240]>
%b_buffer = tile.alloc : memref<8192xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [240, 16, 512], [0, 1, 16]>
%y_buffer = tile.alloc : memref<3840xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [240, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 120, column_block = 16, depth_block = 512, row_parts = 2, static_rows, pack_lhs, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// A small one is read in place.
%a_buffer = tile.alloc : memref<1536xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [24, 16, 64], [1, 0, 24]>
%b_buffer = tile.alloc : memref<1024xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [24, 16, 64], [0, 1, 16]>
%y_buffer = tile.alloc : memref<384xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [24, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 24, column_block = 16, depth_block = 64> epilogue = {{<.*>}} {

// -----

// A long depth is cut into blocks whose panels fit in L2.
%a_buffer = tile.alloc : memref<600000xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [30, 16, 20000], [20000, 0, 1]>
%b_buffer = tile.alloc : memref<320000xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [30, 16, 20000], [0, 1, 16]>
%y_buffer = tile.alloc : memref<480xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [30, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 18, column_block = 16, depth_block = 4000, row_parts = 2, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// Half partials round as they go, so their depth stays whole. The rounded totals take half of the
// registers.
%a_buffer = tile.alloc : memref<600000xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [30, 16, 20000], [20000, 0, 1]>
%b_buffer = tile.alloc : memref<320000xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [30, 16, 20000], [0, 1, 16]>
%y_buffer = tile.alloc : memref<480xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [30, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> partials = "half" {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 3, columns = 16, row_block = 3, column_block = 16, depth_block = 20000, row_parts = 2> epilogue = {{<.*>}} partials = "half" parallel {

// -----

// Packed panels keep their width. Columns are cut into blocks, and the next block is prefetched.
%a_buffer = tile.alloc : memref<6144xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [24, 2048, 256], [256, 0, 1]>
%b_buffer = tile.alloc : memref<524288xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [24, 2048, 256], [0, 0, 32]>
%y_buffer = tile.alloc : memref<49152xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [24, 2048], [2048, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> packed = 32 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 2, columns = 32, row_block = 24, column_block = 32, depth_block = 256, column_parts = 2, unroll = 4, prefetch = 16> epilogue = {{<.*>}} parallel {

// -----

// A single strip reads each panel once, so it prefetches nothing.
%a_buffer = tile.alloc : memref<1536xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [6, 2048, 256], [256, 0, 1]>
%b_buffer = tile.alloc : memref<524288xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [6, 2048, 256], [0, 0, 16]>
%y_buffer = tile.alloc : memref<12288xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [6, 2048], [2048, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> packed = 16 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 6, column_block = 256, depth_block = 256, column_parts = 2, static_rows, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// Weights that fit in L2 are still prefetched on their first use,
%a_buffer = tile.alloc : memref<6144xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [24, 512, 256], [256, 0, 1]>
%b_buffer = tile.alloc : memref<131072xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [24, 512, 256], [0, 0, 16]>
%y_buffer = tile.alloc : memref<12288xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [24, 512], [512, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> packed = 16 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 24, column_block = 16, depth_block = 256, column_parts = 2, unroll = 4, prefetch = 16> epilogue = {{<.*>}} parallel {

// -----

// but not in a recurrence, which keeps them there.
pipeline.repeat over = "steps" count = 3 {
^bb0(%i: index):
  %a_buffer = tile.alloc : memref<6144xf32>
  %a = tile.view(%a_buffer) : !tile.view<f32, [24, 512, 256], [256, 0, 1]>
  %b_buffer = tile.alloc : memref<131072xf32>
  %b = tile.view(%b_buffer) : !tile.view<f32, [24, 512, 256], [0, 0, 16]>
  %y_buffer = tile.alloc : memref<12288xf32>
  %y = tile.view(%y_buffer) : !tile.view<f32, [24, 512], [512, 1]>
  tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> packed = 16 {
    %p = tile.product : tensor<f32>
    tile.write(%p) operand = 2
  }
}
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16, row_block = 24, column_block = 256, depth_block = 256, column_parts = 2, unroll = 4> epilogue = {{<.*>}} parallel {

// -----

// An epilogue that must scatter takes one vector at a time, and prefetches no rows.
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [1, 12]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: epilogue = <lanes = 8> {

// -----

// A bias is the same for each row, so only the result is prefetched.
%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%bias_buffer = tile.alloc : memref<16xf32>
%bias = tile.view(%bias_buffer) : !tile.view<f32, [12, 16], [0, 1]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %bias, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  %e = tile.read operand = 2 : tensor<f32>
  %sum = graph.add(%p, %e) : tensor<f32>
  tile.write(%sum) operand = 3
}
// CHECK: epilogue = <lanes = 16, prefetch_views = [3]> {

// -----

// With one row as the example, the register block is still as tall as the target's.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 1 typical 256>} {
  %a_buffer = tile.alloc : memref<?x20xf32, #graph.ints<[n]>>
  %a = tile.view(%a_buffer) : !tile.view<f32, [n, 64, 20], [20, 0, 1]>
  %b_buffer = tile.alloc : memref<1280xf32>
  %b = tile.view(%b_buffer) : !tile.view<f32, [n, 64, 20], [0, 1, 64]>
  %y_buffer = tile.alloc : memref<?x64xf32, #graph.ints<[n]>>
  %y = tile.view(%y_buffer) : !tile.view<f32, [n, 64], [64, 1]>
  tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
    %p = tile.product : tensor<f32>
    tile.write(%p) operand = 2
  }
}
// CHECK: symbol n example 1 typical 256>
// CHECK: schedule = <lanes = 8, rows = 6, columns = 16,

// -----

// The tiles share out the columns, or the rows if there turn out to be many.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %a_buffer = tile.alloc : memref<?x40xf32, #graph.ints<[n]>>
  %a = tile.view(%a_buffer) : !tile.view<f32, [n, 400, 40], [40, 0, 1]>
  %b_buffer = tile.alloc : memref<16000xf32>
  %b = tile.view(%b_buffer) : !tile.view<f32, [n, 400, 40], [0, 1, 400]>
  %y_buffer = tile.alloc : memref<?x400xf32, #graph.ints<[n]>>
  %y = tile.view(%y_buffer) : !tile.view<f32, [n, 400], [400, 1]>
  tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
    %p = tile.product : tensor<f32>
    tile.write(%p) operand = 2
  }
}
// CHECK: row_parts = min(1, div(n, 400)) + 1, column_parts = 2 - min(1, div(n, 400))
