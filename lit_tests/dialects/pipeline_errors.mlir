// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%m = pipeline.local : memref<2x5xf32>
%x = pipeline.load(%m) : tensor<5xf32>
// CHECK: the memory holds float32[2, 5]

// -----

%m = pipeline.local : memref<2x5xf32>
%x = graph.input id = "x" : tensor<2x5xf32>
%i = pipeline.replica count = 2 : index
pipeline.store(%x, %m, %i)
// CHECK: the memory holds float32[5]

// -----

%m = pipeline.local : memref<2x5xf32>
%i = pipeline.replica count = 2 : index
%x = pipeline.load(%m, %i, %i, %i) : tensor<f32>
// CHECK: there are more indices than axes

// -----

%i = pipeline.replica count = 2 : index
%j = pipeline.index(%i) scales = [1, 2] : index
// CHECK: one scale is needed per operand

// -----

pipeline.repeat over = "batches" count = 3 {
  pipeline.commit
}
// CHECK: the body takes one index

// -----

%m = pipeline.local : memref<2x5xf32>
pipeline.while(%m) {
  pipeline.commit
}
// CHECK: the condition must hold a boolean scalar

// -----

%m = pipeline.variable : memref<2x5xf32>
// CHECK: the float32[2, 5] memory needs an id

// -----

%m = pipeline.local : memref<?xf32>
// CHECK: needs a supported element type and every size

// -----

%m = pipeline.stash : memref<f32>
// CHECK: the first axis needs at least one slot

// -----

%m = pipeline.local : memref<2x5xf32>
%x = pipeline.restore(%m) : tensor<2x5xf32>
// CHECK: restore reads stashes, and load the rest

// -----

%m = pipeline.stash : memref<2x5xf32>
%x = pipeline.load(%m) : tensor<2x5xf32>
// CHECK: restore reads stashes, and load the rest

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%m = pipeline.stream id = "x" : memref<2x5xf32>
pipeline.store(%x, %m)
// CHECK: the memory is read-only

// -----

%i = pipeline.index divisor = 0 : index
// CHECK: divisor must be at least 1

// -----

%i = pipeline.index modulus = -2 : index
// CHECK: modulus must be at least 0

// -----

%i = pipeline.replica count = 0 : index
// CHECK: count must be at least 1

// -----

pipeline.repeat over = "batches" count = -1 {
^bb0(%j: index):
}
// CHECK: count must be at least 0

// -----

pipeline.repeat over = "microbatches" count = 2 {
^bb0(%j: index):
}
// CHECK: over must be one of

// -----

pipeline.cycles fill = 1 main = -1 flush = 1 {
^bb0(%j: index):
}
// CHECK: main must be at least 0

// -----

pipeline.cycles fill = 1 main = 2 flush = 2 {
^bb0(%j: index):
}
// CHECK: it cannot flush for longer than it fills

// -----

%i = pipeline.replica count = 2 : index
pipeline.stage(%i) stage = 0 depth = 3 {
^bb0(%j: index):
}
// CHECK: the cycle must be the index of a pipeline.cycles

// -----

pipeline.cycles fill = 1 main = 2 flush = 1 {
^bb0(%cycle: index):
  pipeline.stage(%cycle) stage = 0 depth = 0 {
  ^bb0(%j: index):
  }
}
// CHECK: depth must be at least 1

// -----

pipeline.replicate count = 0 {
^bb0(%j: index):
}
// CHECK: count must be at least 1

// -----

pipeline.replicate count = 2 frame = -64 {
^bb0(%j: index):
}
// CHECK: frame must be at least 0

// -----

pipeline.concurrent
// CHECK: it needs at least one region

// -----

%i = pipeline.replica count = 2 : index
pipeline.when_zero(%i) {
^bb0(%j: index):
}
// CHECK: its regions take no arguments

// -----

%flag = pipeline.local : memref<i1>
pipeline.if(%flag) {
  pipeline.commit
} {
^bb0(%j: index):
}
// CHECK: its regions take no arguments

// -----

%m = pipeline.local : memref<2x5xf32>
pipeline.prepare(%m) {
^bb0:
}
// CHECK: expected a pipeline.derived

// -----

%i = pipeline.replica count = 2 : index
%d = pipeline.derived id = "d" : memref<2x5xf32>
pipeline.when_zero(%i) {
  pipeline.prepare(%d) {
  ^bb0:
  }
}
// CHECK: it cannot be inside another op

// -----

%m = pipeline.local : memref<2x5xf32>
%d = pipeline.derived id = "d" : memref<2x5xf32>
pipeline.prepare_like(%d, %d, %m)
// CHECK: expected a pipeline.variable

// -----

%d = pipeline.derived id = "d" : memref<2x5xf32>
%e = pipeline.derived id = "e" : memref<5x2xf32>
pipeline.prepare_like(%d, %e)
// CHECK: the two derived memories differ in type

// -----

pipeline.concurrent {
  pipeline.commit
}
// CHECK: all tiles of the step must reach the commit point together

// -----

%m = pipeline.local : memref<2x5xf32>
pipeline.host_call(%m) function = "" argument = ""
// CHECK: it needs the name of a function

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.input id = "w" : tensor<1x5x8xf32>
%y = pipeline.packed_matmul(%x, %w) spec = "mk,kn->mn" : tensor<2x11xf32>
// CHECK: the panels must have shape [2, 5, 8]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.input id = "w" : tensor<1x5x8xf32>
%y = pipeline.packed_matmul(%x, %w) spec = "mk,nk->mn" : tensor<2x3xf32>
// CHECK: the last axis of the right operand is its columns

// -----

%x = graph.input id = "x" : tensor<1x6x10x3xf32>
%w = graph.input id = "w" : tensor<1x36x3x8xf32>
%y = pipeline.winograd(%x, %w) side = 3 : tensor<1x4x7x5xf32>
// CHECK: side must be one of [2, 4]

// -----

%x = graph.input id = "x" : tensor<1x6x9x3xf32>
%w = graph.input id = "w" : tensor<1x36x3x8xf32>
%y = pipeline.winograd(%x, %w) side = 4 : tensor<1x4x7x5xf32>
// CHECK: the images must have shape [1, 6, 10, 3]

// -----

%x = graph.input id = "x" : tensor<1x6x10x3xf32>
%w = graph.input id = "w" : tensor<1x16x3x8xf32>
%y = pipeline.winograd(%x, %w) side = 4 : tensor<1x4x7x5xf32>
// CHECK: the filters must have shape [1, 36, 3, 8]

// -----

%x = graph.input id = "x" : tensor<2x5xf32>
%y = pipeline.winograd_gradient(%x, %x) side = 4 : tensor<2x5xf32>
// CHECK: expected float32 of ranks [4, 4, 5]

// -----

%x = graph.input id = "x" : tensor<1x6x10x3xf32>
%dy = graph.input id = "dy" : tensor<1x4x7x5xf32>
%dw = pipeline.winograd_gradient(%x, %dy) side = 4 : tensor<1x1x36x3x8xf32>
// CHECK: the gradient must be whole patches

// -----

%x = graph.input id = "x" : tensor<1x6x10x3xf32>
%dy = graph.input id = "dy" : tensor<1x4x8x5xf32>
%dw = pipeline.winograd_gradient(%x, %dy) side = 4 : tensor<1x1x36x2x8xf32>
// CHECK: the result must have shape [1, 1, 36, 3, 8]
