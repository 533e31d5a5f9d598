// RUN: benday-opt %s --split-input-file -p simplify | filecheck %s

// Constants fold.
%a = graph.constant value = float32[1.0, 2.0] shape = [2] : tensor<2xf32>
%y = graph.add(%a, %a) : tensor<2xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.constant value = float32[2.0, 4.0]
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A product with one goes. A float sum with zero stays, as it turns -0 into 0.
%x = graph.input id = "x" : tensor<2x5xf32>
%one = graph.constant value = float32[1.0] shape = [2, 5] : tensor<2x5xf32>
%zero = graph.constant value = float32[0.0] shape = [2, 5] : tensor<2x5xf32>
%same = graph.mul(%one, %x) : tensor<2x5xf32>
%y = graph.add(%same, %zero) : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.add(%x, %zero)
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A constant condition decides a selection.
%x = graph.input id = "x" : tensor<2x5xf32>
%no = graph.constant value = bool[false] shape = [2, 5] : tensor<2x5xi1>
%minus = graph.neg(%x) : tensor<2x5xf32>
%y = graph.select(%no, %minus, %x) : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %x = graph.input
// CHECK-NEXT: graph.output(%x)

// -----

// Widening and then narrowing changes nothing, but the other way round it rounds.
%x = graph.input id = "x" : tensor<2x5xf32>
%half = graph.cast(%x) to = "float16" : tensor<2x5xf16>
%wide = graph.cast(%half) to = "float32" : tensor<2x5xf32>
graph.output(%wide) id = "wide"
%y = graph.cast(%wide) to = "float16" : tensor<2x5xf16>
graph.output(%y) id = "y"
// CHECK:      %wide = graph.cast(%half)
// CHECK-NEXT: graph.output(%wide)
// CHECK-NEXT: graph.output(%half)

// -----

// Elementwise work comes before a broadcast.
%x = graph.input id = "x" : tensor<2x5xf32>
%many = graph.broadcast(%x) shape = [3, 2, 5] : tensor<3x2x5xf32>
%y = graph.exp(%many) : tensor<3x2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[E:.*]] = graph.exp(%x) : tensor<2x5xf32>
// CHECK-NEXT: %[[Y:.*]] = graph.broadcast(%[[E]])
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// Two broadcasts become one.
%x = graph.input id = "x" : tensor<2x5xf32>
%a = graph.broadcast(%x) shape = [3, 2, 5] : tensor<3x2x5xf32>
%y = graph.broadcast(%a) shape = [7, 3, 2, 5] : tensor<7x3x2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.broadcast(%x) shape = [7, 3, 2, 5]
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// Two reshapes become one.
%x = graph.input id = "x" : tensor<2x5xf32>
%a = graph.reshape(%x) shape = [10] : tensor<10xf32>
%y = graph.reshape(%a) shape = [5, 2] : tensor<5x2xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.reshape(%x) shape = [5, 2]
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// Two transposes become one.
%x = graph.input id = "x" : tensor<2x3x5xf32>
%a = graph.transpose(%x) perm = [1, 0, 2] : tensor<3x2x5xf32>
%y = graph.transpose(%a) perm = [0, 2, 1] : tensor<3x5x2xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.transpose(%x) perm = [1, 2, 0]
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A transpose needs no flattening around it.
%x = graph.input id = "x" : tensor<2x3x5x7xf32>
%flat = graph.reshape(%x) shape = [6, 5, 7] : tensor<6x5x7xf32>
%swapped = graph.transpose(%flat) perm = [0, 2, 1] : tensor<6x7x5xf32>
%y = graph.reshape(%swapped) shape = [2, 3, 7, 5] : tensor<2x3x7x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.transpose(%x) perm = [0, 1, 3, 2]
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A pad comes before a transpose.
%x = graph.input id = "x" : tensor<2x5xf32>
%zero = graph.constant value = float32[0.0] : tensor<f32>
%a = graph.transpose(%x) perm = [1, 0] : tensor<5x2xf32>
%y = graph.pad(%a, %zero) before = [1, 0] after = [3, 0] between = [0, 0] : tensor<9x2xf32>
graph.output(%y) id = "y"
// CHECK:      %[[P:.*]] = graph.pad(%x, %zero) before = [0, 1] after = [0, 3]
// CHECK-NEXT: %[[Y:.*]] = graph.transpose(%[[P]])
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// The sum of neighbouring padded parts is their concatenation.
%x = graph.input id = "x" : tensor<2x5xf32>
%z = graph.input id = "z" : tensor<3x5xf32>
%zero = graph.constant value = float32[0.0] : tensor<f32>
%a = graph.pad(%x, %zero) before = [3, 0] after = [0, 0] between = [0, 0] : tensor<5x5xf32>
%b = graph.pad(%z, %zero) before = [0, 0] after = [2, 0] between = [0, 0] : tensor<5x5xf32>
%y = graph.add(%a, %b) : tensor<5x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.concat(%z, %x) axis = 0
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// Two concatenations become one.
%x = graph.input id = "x" : tensor<2x5xf32>
%z = graph.input id = "z" : tensor<3x5xf32>
%a = graph.concat(%x, %z) axis = 0 : tensor<5x5xf32>
%y = graph.concat(%a, %x) axis = 0 : tensor<7x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.concat(%x, %z, %x) axis = 0
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A matmul absorbs the transpose of an operand.
%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<3x5xf32>
%t = graph.transpose(%w) perm = [1, 0] : tensor<5x3xf32>
%y = graph.matmul(%x, %t) spec = "mk,kn->mn" : tensor<2x3xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.matmul(%x, %w) spec = "mk,nk->mn"
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A matmul absorbs the transpose of its result.
%x = graph.input id = "x" : tensor<2x3x5xf32>
%w = graph.weight id = "w" : tensor<5x7xf32>
%p = graph.matmul(%x, %w) spec = "bmk,kn->bmn" : tensor<2x3x7xf32>
%y = graph.transpose(%p) perm = [1, 0, 2] : tensor<3x2x7xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.matmul(%x, %w) spec = "bmk,kn->mbn"
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// A softmax whose NaNs are replaced by zero is a guarded one.
%x = graph.input id = "x" : tensor<2x5xf32>
%s = graph.softmax(%x) axis = 1 : tensor<2x5xf32>
%nan = graph.ne(%s, %s) : tensor<2x5xi1>
%zero = graph.constant value = float32[0.0] shape = [2, 5] : tensor<2x5xf32>
%y = graph.select(%nan, %zero, %s) : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.softmax(%x) axis = 1 guarded
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// No pattern reaches across stages.
%x = graph.input id = "x" : tensor<2x5xf32>
%a = graph.reshape(%x) shape = [10] attributes {stage = #builtin.int<0>} : tensor<10xf32>
%y = graph.reshape(%a) shape = [5, 2] attributes {stage = #builtin.int<1>} : tensor<5x2xf32>
graph.output(%y) id = "y"
// CHECK:      %a = graph.reshape(%x)
// CHECK-NEXT: %y = graph.reshape(%a)

// -----

// One value in a run-time shape is the broadcast of a scalar, and a product with it still goes.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<?x5xf32, #graph.ints<[n]>>
  %one = graph.constant value = float32[1.0] : tensor<f32>
  %ones = graph.broadcast(%one) shape = [n, 5] : tensor<?x5xf32, #graph.ints<[n]>>
  %y = graph.mul(%ones, %x) : tensor<?x5xf32, #graph.ints<[n]>>
  graph.output(%y) id = "y"
}
// CHECK:      symbol n
// CHECK-NEXT: %x = graph.input
// CHECK-NEXT: graph.output(%x)

// -----

// A broadcast to a run-time size stays one, though it repeats nothing at the example.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 1 typical 256>} {
  %x = graph.input id = "x" : tensor<5xf32>
  %y = graph.broadcast(%x) shape = [n, 5] : tensor<?x5xf32, #graph.ints<[n]>>
  graph.output(%y) id = "y"
}
// CHECK: symbol n example 1 typical 256>
// CHECK: %y = graph.broadcast(%x) shape = [n, 5]
