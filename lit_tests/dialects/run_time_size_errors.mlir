// What the verifiers reject of run-time sizes.
// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%x = graph.input id = "x" : tensor<?x5xf32>
// CHECK: needs a supported element type and every size

// -----

// Two symbols differ, even if their examples agree.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol m example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<?x5xf32, #graph.ints<[n]>>
  %z = graph.input id = "z" : tensor<?x5xf32, #graph.ints<[m]>>
  %y = graph.add(%x, %z) : tensor<?x5xf32, #graph.ints<[n]>>
}
// CHECK: graph.add takes 2 operands of one type

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<?x5xf32, #graph.ints<[n]>>
  %y = graph.concat(%x, %x) axis = 0 : tensor<14x5xf32>
}
// CHECK: result is float32[14, 5], expected float32[2 * n, 5]

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<?x5xf32, #graph.ints<[n]>>
  %y = graph.slice(%x) starts = [1, 0] steps = [1, 1] shape = [n, 5] : tensor<?x5xf32, #graph.ints<[n]>>
}
// CHECK: elements 1 to n are outside an axis of float32[n, 5]

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %y = graph.constant value = float32[1.0] shape = [n] : tensor<?xf32, #graph.ints<[n]>>
}
// CHECK: a constant has a static shape

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %y = graph.sizes values = [n, 5] shape = [3] : tensor<3xi64>
}
// CHECK: wrong number of values for int64[3]

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<1xi64>
  graph.measure(%x) symbols = [2 * n]
}
// CHECK: does not verify: it measures plain symbols

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<1xi64>
  graph.measure(%x) symbols = [div(n, 2)]
}
// CHECK: does not verify: it measures plain symbols

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<2xi64>
  graph.measure(%x) symbols = [n]
}
// CHECK: does not verify: it needs a vector with an int64 for each symbol

// -----

%x = graph.input id = "x" : tensor<?x5xf32, #graph.ints<[n]>>
%y = graph.slice(%x) starts = [0, 0] steps = [1, 1] shape = [2, 5] : tensor<2x5xf32>
// CHECK: the module does not list the symbol n

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %y = graph.iota count = m : tensor<?xi64, #graph.ints<[m]>>
}
// CHECK: the module does not list the symbol m

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  tile.arena size = 0 scratch = 0
  tile.slot number = 1 size = n
}
// CHECK: does not verify: slots follow the arena, in the order of their numbers

// -----

builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  tile.arena size = 0 scratch = 0
  tile.slot number = 0 size = 4 * n
  %a = tile.alloc slot = 0 : memref<?x5xf32, #graph.ints<[n]>>
}
// CHECK: does not verify: it needs a slot of at least 20 * n bytes

// -----

// A view is held against its buffer at the example.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %a = tile.alloc : memref<?xf32, #graph.ints<[n]>>
  %v = tile.view(%a) offset = 1 : !tile.view<f32, [n], [1]>
}
// CHECK: does not verify: elements 1 to 7 are out of bounds
