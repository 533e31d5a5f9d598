// What loops, contractions and sorts reject, in their operands and their schedules.
// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [8, 3], [3, 1]>
tile.loop(%x, %y) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: views differ in shape

// -----

%c = tile.constant value = float32[1.0] : memref<f32>
%v = tile.view(%c) : !tile.view<f32, [], []>
tile.loop(%v, %v) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: a kernel cannot write a constant

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) partials = "double" {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: "double" is not a partials type

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) inner = [1, 1] {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: axes [1, 1] must be distinct axes

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) schedule = <lanes = -3> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: lanes is -3, but must be at least 1

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) schedule = <lanes = 16, vector_axis = 1> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: 16 lanes exceed the vector axis of 8

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) schedule = <lanes = 8, vector_axis = 2> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: axes [2] must be distinct axes

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) inner = [0] schedule = <lanes = 1> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: the inner axes of a scheduled loop come last

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) inner = [1] ordered schedule = <lanes = 8, vector_axis = 1> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: the steps of axis 1 must run in order

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) parallel schedule = <lanes = 1> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: a loop is parallel exactly if it has a split axis

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) schedule = <lanes = 1, dynamic_axes = [4]> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: axes [4] must be distinct axes

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) schedule = <lanes = 2, vector_axis = 0, dynamic_axes = [0, 1]> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: no dynamic axis follows the vector axis

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) inner = [1] schedule = <lanes = 1, dynamic_axes = [1], unrolled_axes = [1]> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: only whole, static inner axes are unrolled

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) schedule = <lanes = 1, blocked_axes = [0], sum_block = 2> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: only inner axes are summed in blocks

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.loop(%x, %y) inner = [1] schedule = <lanes = 1, blocked_axes = [1]> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: blocked axes need a sum_block

// -----

tile.arena size = 1024 scratch = 0
%x_buffer = tile.alloc offset = 0 : memref<8xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [8], [1]>
tile.loop(%x, %x) {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: does not verify: a kernel needs a schedule before memory is allocated

// -----

tile.arena size = 2048 scratch = 0
%a_buffer = tile.alloc offset = 0 : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc offset = 0 : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc offset = 0 : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: it needs 384 bytes of scratch, but the arena has 0

// -----

%a_buffer = tile.alloc : memref<4xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [4], [1]>
tile.contract(%a) axes = <depth = 1> {
  %p = tile.product : tensor<f32>
}
// CHECK: does not verify: a product needs two factors

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: 2 axes have roles, but the factors have 3

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<12xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12], [1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: views differ in shape

// -----

%a_buffer = tile.alloc : memref<255xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 1, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the left factor varies by column, or the right one by row

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf64>
%b = tile.view(%b_buffer) : !tile.view<f64, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the factors differ in element type

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f64>
}
// CHECK: does not verify: the product is float32

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %e = tile.read operand = 0 : tensor<f32>
}
// CHECK: does not verify: an epilogue cannot access the factors

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> {
  %p = tile.product : tensor<f32>
  %r = tile.reduce(%p) combiner = "add" : tensor<f32>
}
// CHECK: does not verify: this kernel's body cannot hold tile.reduce

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<160xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 0, 8]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> packed = 8 {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: elements 0 to 319 are out of bounds

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the epilogue needs a schedule too

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8, prefetch_views = [3]> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the epilogue has no operand 3

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <batch = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: a schedule needs one column axis, and axes of rows and of depth

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 0, columns = 16, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: rows is 0, but must be at least 1

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 12, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: columns (12) is not a multiple of lanes (8)

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 8, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: row_block (8) is not a multiple of rows (6)

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 24, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: column_block (24) is not a multiple of columns (16)

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 21> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: depth_block exceeds the depth of 20

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 10> epilogue = <lanes = 8> partials = "half" {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: half partials need the whole depth

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, row_parts = 2> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: only a parallel kernel has parts

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, line_axes = 2> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: line_axes exceeds the 1 row axes

// -----

%a_buffer = tile.alloc : memref<280xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [3, 4, 16, 20], [100, 20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [3, 4, 16, 20], [0, 0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 4, 16], [64, 16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 2, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, line_axes = 2> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: the rows of a line are not evenly spaced

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 10, columns = 16, row_block = 10, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: 12 rows do not divide into blocks of 10 and 9

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 1, 16]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20, static_rows, pack_lhs> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: pack_lhs needs static, adjacent rows

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 0, 8]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> packed = 8 schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: packed panels are used as they are, at their own width

// -----

%a_buffer = tile.alloc : memref<240xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [12, 16, 20], [20, 0, 1]>
%b_buffer = tile.alloc : memref<320xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [12, 16, 20], [0, 20, 1]>
%y_buffer = tile.alloc : memref<192xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [12, 16], [16, 1]>
tile.contract(%a, %b, %y) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 6, columns = 16, row_block = 12, column_block = 16, depth_block = 20> epilogue = <lanes = 8> {
  %p = tile.product : tensor<f32>
  tile.write(%p) operand = 2
}
// CHECK: does not verify: without pack_rhs, the columns must be whole vectors in order

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.sort(%x)
// CHECK: does not verify: a sort takes the keys and their order

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<24xf32>
%y = tile.view(%y_buffer) : !tile.view<f32, [3, 8], [8, 1]>
tile.sort(%x, %y)
// CHECK: does not verify: the order is int64

// -----

%x_buffer = tile.alloc : memref<24xf32>
%x = tile.view(%x_buffer) : !tile.view<f32, [3, 8], [8, 1]>
%y_buffer = tile.alloc : memref<27xi64>
%y = tile.view(%y_buffer) : !tile.view<i64, [3, 9], [9, 1]>
tile.sort(%x, %y)
// CHECK: does not verify: the order does not fit the keys
