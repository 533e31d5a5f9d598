// RUN: benday-opt %s --split-input-file -p 'allocate{tiles=3}' | filecheck %s

// Sizes are rounded up to cache lines. The third buffer takes the place of the first, which is dead
// by then. Of two that start together, the one that lives longer goes lower.
%a = tile.alloc : memref<20xf32>
%b = tile.alloc : memref<20xf32>
%c = tile.alloc : memref<20xf32>
pipeline.host_call(%a, %b) function = "f" argument = ""
pipeline.host_call(%b, %c) function = "f" argument = ""
// CHECK: builtin.module
// CHECK-NEXT: tile.arena size = 256 scratch = 0
// CHECK-NEXT: %a = tile.alloc offset = 128 :
// CHECK-NEXT: %b = tile.alloc offset = 0 :
// CHECK-NEXT: %c = tile.alloc offset = 128 :

// -----

// A buffer goes in the lowest gap that is large enough.
%freed = tile.alloc : memref<16xf32>
%kept = tile.alloc : memref<16xf32>
%large = tile.alloc : memref<32xf32>
%small = tile.alloc : memref<16xf32>
pipeline.host_call(%freed) function = "f" argument = ""
pipeline.host_call(%freed, %kept) function = "f" argument = ""
pipeline.host_call(%large) function = "f" argument = ""
pipeline.host_call(%small) function = "f" argument = ""
pipeline.host_call(%kept, %large, %small) function = "f" argument = ""
// CHECK: builtin.module
// CHECK: %freed = tile.alloc offset = 0 :
// CHECK-NEXT: %kept = tile.alloc offset = 64 :
// CHECK-NEXT: %large = tile.alloc offset = 128 :
// CHECK-NEXT: %small = tile.alloc offset = 0 :

// -----

// A buffer is live where kernels use its views, not where the views are made.
%a = tile.alloc : memref<16xf32>
%b = tile.alloc : memref<16xf32>
%v = tile.view(%a) : !tile.view<f32, [16], [1]>
%w = tile.view(%b) : !tile.view<f32, [16], [1]>
tile.loop(%v, %v) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%w, %w) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK: %a = tile.alloc offset = 0 :
// CHECK-NEXT: %b = tile.alloc offset = 0 :

// -----

// What a loop uses from outside lives through all of it.
%outer = tile.alloc : memref<16xf32>
pipeline.repeat over = "steps" count = 3 {
^bb0(%i: index):
  pipeline.host_call(%outer) function = "f" argument = ""
  %inner = tile.alloc : memref<16xf32>
  pipeline.host_call(%inner) function = "f" argument = ""
}
// CHECK: builtin.module
// CHECK: %outer = tile.alloc offset = 0 :
// CHECK: %inner = tile.alloc offset = 64 :

// -----

// Only one side of a branch runs, so the two share their memory.
%c = pipeline.stream id = "c" : memref<i1>
pipeline.if(%c) {
  %a = tile.alloc : memref<16xf32>
  pipeline.host_call(%a) function = "f" argument = ""
} {
  %b = tile.alloc : memref<32xf32>
  pipeline.host_call(%b) function = "f" argument = ""
}
// CHECK: builtin.module
// CHECK-NEXT: tile.arena size = 128
// CHECK: %a = tile.alloc offset = 0 :
// CHECK: %b = tile.alloc offset = 0 :

// -----

// Concurrent stages do not.
pipeline.concurrent {
  %a = tile.alloc : memref<16xf32>
  pipeline.host_call(%a) function = "f" argument = ""
} {
  %b = tile.alloc : memref<32xf32>
  pipeline.host_call(%b) function = "f" argument = ""
}
// CHECK: builtin.module
// CHECK-NEXT: tile.arena size = 192
// CHECK: %a = tile.alloc offset = 0 :
// CHECK: %b = tile.alloc offset = 64 :

// -----

// Replicas run at once, so each has a frame.
pipeline.replicate count = 3 {
^bb0(%r: index):
  %own = tile.alloc : memref<32xf32>
  pipeline.host_call(%own) function = "f" argument = ""
}
// CHECK: builtin.module
// CHECK-NEXT: tile.arena size = 384
// CHECK-NEXT: pipeline.replicate count = 3 frame = 128

// -----

// Weights are prepared in an arena of their own, which does not enlarge the step's.
%d = pipeline.derived id = "d" : memref<4xf32>
pipeline.prepare(%d) {
  %a = tile.alloc : memref<256xf32>
  pipeline.host_call(%a) function = "f" argument = ""
}
%b = tile.alloc : memref<16xf32>
pipeline.host_call(%b) function = "f" argument = ""
// CHECK: builtin.module
// CHECK-NEXT: tile.arena size = 64
// CHECK: pipeline.prepare(%d) arena = 1024
// CHECK-NEXT: %a = tile.alloc offset = 0 :
// CHECK: %b = tile.alloc offset = 0 :

// -----

// Each of the three tiles has scratch for the kernel that needs most. The buffers follow.
%a = tile.alloc : memref<16xf32>
%v = tile.view(%a) : !tile.view<f32, [16], [1]>
tile.loop(%v) inner = [0] schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  %sum = tile.reduce(%e) combiner = "add" : tensor<f32>
}
tile.loop(%v) inner = [0] schedule = <lanes = 12, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  %sum = tile.reduce(%e) combiner = "add" : tensor<f32>
}
// CHECK: builtin.module
// CHECK-NEXT: tile.arena size = 448 scratch = 128
// CHECK-NEXT: %a = tile.alloc offset = 384 :

// -----

// Buffers of run-time sizes that are never live together share a slot, as large as the larger.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol m example 7 typical 256>} {
  %a = tile.alloc : memref<?xf32, #graph.ints<[n]>>
  %b = tile.alloc : memref<?x3xf32, #graph.ints<[n]>>
  %c = tile.alloc : memref<?xf32, #graph.ints<[m]>>
  pipeline.host_call(%a) function = "f" argument = ""
  pipeline.host_call(%a, %b) function = "f" argument = ""
  pipeline.host_call(%b, %c) function = "f" argument = ""
}
// CHECK:      tile.slot number = 0 size = max(4 * m, 4 * n)
// CHECK-NEXT: tile.slot number = 1 size = 12 * n
// CHECK-NEXT: %a = tile.alloc slot = 0 :
// CHECK-NEXT: %b = tile.alloc slot = 1 :
// CHECK-NEXT: %c = tile.alloc slot = 0 :

// -----

// A slot that is laid out when the call starts cannot hold a size that is measured later.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol m example 7 typical 256>} {
  %a = tile.alloc : memref<?xf32, #graph.ints<[n]>>
  %count = tile.alloc : memref<1xi64>
  pipeline.host_call(%a, %count) function = "f" argument = ""
  tile.measure(%count) symbols = [m]
  %b = tile.alloc : memref<?xf32, #graph.ints<[m]>>
  pipeline.host_call(%b) function = "f" argument = ""
}
// CHECK:      tile.slot number = 0 size = 4 * n
// CHECK-NEXT: tile.slot number = 1 size = 4 * m

// -----

// A loop writes over what it has read, but not if it reads the elements in another order.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %a = tile.alloc : memref<?xf32, #graph.ints<[n]>>
  %b = tile.alloc : memref<?xf32, #graph.ints<[n]>>
  %c = tile.alloc : memref<?xf32, #graph.ints<[n]>>
  pipeline.host_call(%a) function = "f" argument = ""
  %va = tile.view(%a) : !tile.view<f32, [n], [1]>
  %vb = tile.view(%b) : !tile.view<f32, [n], [1]>
  tile.loop(%va, %vb) schedule = <lanes = 8, vector_axis = 0, dynamic_axes = [0]> {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
  %backwards = tile.view(%b) offset = n - 1 : !tile.view<f32, [n], [-1]>
  %vc = tile.view(%c) : !tile.view<f32, [n], [1]>
  tile.loop(%backwards, %vc) schedule = <lanes = 8, vector_axis = 0, dynamic_axes = [0]> {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK:      builtin.module
// CHECK:      %a = tile.alloc slot = 0 :
// CHECK-NEXT: %b = tile.alloc slot = 0 :
// CHECK-NEXT: %c = tile.alloc slot = 1 :
