// Run-time sizes read back from both forms of each op that can hold one.
// RUN: benday-opt %s --split-input-file | filecheck %s
// RUN: benday-opt %s --split-input-file --print-op-generic | benday-opt --split-input-file | filecheck %s

// A module lists its symbols, and what it takes for granted about them.
builtin.module attributes {sizes = #graph.assumptions<
  symbol n example 7 typical 256,
  symbol m example 4 typical 1,
  alias div(n + 1, 2) is m,
  guard n at_least 2 "a slice",
  guard m * n at_most 512 "a table",
  guard div(n + 1, 2) - m is 0 "a sum",
  guard m is_not 1 "a broadcast">} {
}
// CHECK:      symbol n example 7 typical 256,
// CHECK-NEXT: symbol m example 4 typical 1,
// CHECK-NEXT: alias div(n + 1, 2) is m,
// CHECK-NEXT: guard n at_least 2 "a slice",
// CHECK-NEXT: guard m * n at_most 512 "a table",
// CHECK-NEXT: guard div(n + 1, 2) - m is 0 "a sum",
// CHECK-NEXT: guard m is_not 1 "a broadcast">

// -----

// A type names the size of each `?`, and sizes print in their normal form.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol k example 3 typical 256>} {
  %x = graph.input id = "x" : tensor<?x5x?xf32, #graph.ints<[n, 1 + n]>>
  %flat = graph.reshape(%x) shape = [5 * n + n * n * 5] : tensor<?xf32, #graph.ints<[5 * n * n + 5 * n]>>
  %count = graph.iota count = div(n, 2) : tensor<?xi64, #graph.ints<[div(n, 2)]>>
  %shape = graph.sizes values = [n, 5] shape = [2] : tensor<2xi64>
  %found = graph.input id = "found" : tensor<1xi64>
  graph.measure(%found) symbols = [k]
}
// CHECK:      %x = graph.input id = "x" : tensor<?x5x?xf32, #graph.ints<[n, n + 1]>>
// CHECK-NEXT: %flat = graph.reshape(%x) shape = [5 * n * n + 5 * n] :
// CHECK-NEXT: %count = graph.iota count = div(n, 2) :
// CHECK-NEXT: %shape = graph.sizes values = [n, 5] shape = [2] : tensor<2xi64>
// CHECK:      graph.measure(%found) symbols = [k]

// -----

// Buffers lie in slots, and a view's sizes, strides and offset may all be symbolic.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol k example 3 typical 256>} {
  tile.arena size = 64 scratch = 0
  tile.slot number = 0 size = max(12 * n, 64) copies = 2
  %a = tile.alloc slot = 0 : memref<3x?xf32, #graph.ints<[n]>>
  %rows = tile.view(%a) offset = n : !tile.view<f32, [2, n], [n, 1]>
  %shape = tile.sizes values = [3, n] : memref<2xi64>
  %found = tile.alloc offset = 0 : memref<1xi64>
  tile.measure(%found) symbols = [k] ends
}
// CHECK:      tile.slot number = 0 size = max(12 * n, 64) copies = 2
// CHECK-NEXT: %a = tile.alloc slot = 0 : memref<3x?xf32, #graph.ints<[n]>>
// CHECK-NEXT: %rows = tile.view(%a) offset = n : !tile.view<f32, [2, n], [n, 1]>
// CHECK-NEXT: %shape = tile.sizes values = [3, n] : memref<2xi64>
// CHECK:      tile.measure(%found) symbols = [k] ends
