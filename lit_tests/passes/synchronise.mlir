// RUN: benday-opt %s --split-input-file -p synchronise | filecheck %s

// A read waits for a write.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%b, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%b, %c)
// CHECK-NOT: tile.barrier

// -----

// A write waits for a read,
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%c, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%c, %a)
// CHECK-NOT: tile.barrier

// -----

// and for another write.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%c, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%c, %b)
// CHECK-NOT: tile.barrier

// -----

// Two reads need no barrier, nor do writes to different buffers.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%a, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier

// -----

// A barrier also settles what came before the kernel that needed it.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%c, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%c, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%b, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%c, %c)
// CHECK-NOT: tile.barrier

// -----

// Buffers that share bytes of the arena conflict.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 32 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%b, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%b, %b)
// CHECK-NOT: tile.barrier

// -----

// A memory outside the arena conflicts only with itself.
%v_memory = pipeline.variable id = "v" : memref<16xf32>
%v = tile.view(%v_memory) : !tile.view<f32, [16], [1]>
%w_memory = pipeline.variable id = "w" : memref<16xf32>
%w = tile.view(%w_memory) : !tile.view<f32, [16], [1]>
tile.loop(%v, %v) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%w, %w) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%v, %w) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop(%w, %w)
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%v, %w)

// -----

// Kernels that are not parallel all run on the first tile, in order.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%b, %c) schedule = <lanes = 8, vector_axis = 0> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier

// -----

// The other tiles must still wait for it.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0> {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
tile.loop(%b, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%b, %c)
// CHECK-NOT: tile.barrier

// -----

// A check reads its condition, on the first tile.
%flags = tile.alloc offset = 0 : memref<16xi1>
%all = tile.view(%flags) : !tile.view<i1, [16], [1]>
%first = tile.view(%flags) : !tile.view<i1, [], []>
tile.loop(%all, %all) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<i1>
  tile.write(%e) operand = 1
}
tile.check(%first) message = "no"
// CHECK: builtin.module
// CHECK: tile.barrier
// CHECK-NEXT: tile.check

// -----

// A call of Python may write its memories, so it waits even for a read.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
pipeline.host_call(%a_buffer) function = "f" argument = ""
// CHECK: builtin.module
// CHECK: tile.barrier
// CHECK-NEXT: pipeline.host_call

// -----

// The commit point is a barrier already.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
pipeline.commit
tile.loop(%b, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier

// -----

// A loop starts with every tile idle, and so does each of its steps.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
pipeline.repeat over = "steps" count = 3 {
^bb0(%i: index):
  tile.loop(%b, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
tile.loop(%c, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
// CHECK: builtin.module
// CHECK: tile.barrier
// CHECK-NEXT: pipeline.repeat
// CHECK: tile.loop(%b, %c)
// CHECK: tile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: tile.loop(%c, %a)

// -----

// After a fork, the groups wait for each other.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
pipeline.concurrent {
  tile.loop(%a, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
} {
  tile.loop(%b, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: pipeline.concurrent
// CHECK: tile.barrier
// CHECK-NEXT: } {
// CHECK: tile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier

// -----

// So do replicas.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
pipeline.replicate count = 2 {
^bb0(%r: index):
  tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK: builtin.module
// CHECK: tile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier

// -----

// Preparing weights is a program of its own, and the step does not wait around it.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
%c_buffer = tile.alloc offset = 128 : memref<16xf32>
%c = tile.view(%c_buffer) : !tile.view<f32, [16], [1]>
%d = pipeline.derived id = "d" : memref<4xf32>
tile.loop(%a, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
pipeline.prepare(%d) {
  %v_buffer = tile.alloc offset = 0 : memref<16xf32>
  %v = tile.view(%v_buffer) : !tile.view<f32, [16], [1]>
  %w_buffer = tile.alloc offset = 64 : memref<16xf32>
  %w = tile.view(%w_buffer) : !tile.view<f32, [16], [1]>
  tile.loop(%v, %w) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
  tile.loop(%w, %v) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: tile.loop(%v, %w)
// CHECK: tile.barrier
// CHECK-NEXT: tile.loop(%w, %v)
// CHECK-NOT: tile.barrier

// -----

// After more than 64 accesses comes a barrier in any case, which bounds the comparisons.
%a = tile.alloc offset = 0 : memref<16xf32>
pipeline.host_call(%a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a) function = "f" argument = ""
pipeline.host_call(%a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a) function = "f" argument = ""
pipeline.host_call(%a) function = "f" argument = ""
pipeline.host_call(%a, %a) function = "f" argument = ""
// CHECK: builtin.module
// CHECK-NOT: tile.barrier
// CHECK: pipeline.host_call(%a) 
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: pipeline.host_call(%a, %a) 

// -----

// Buffers in one slot overlap, and those in different slots do not.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %a_buffer = tile.alloc slot = 0 : memref<?xf32, #graph.ints<[n]>>
  %a = tile.view(%a_buffer) : !tile.view<f32, [n], [1]>
  %b_buffer = tile.alloc slot = 1 : memref<?xf32, #graph.ints<[n]>>
  %b = tile.view(%b_buffer) : !tile.view<f32, [n], [1]>
  %c_buffer = tile.alloc slot = 2 : memref<?xf32, #graph.ints<[n]>>
  %c = tile.view(%c_buffer) : !tile.view<f32, [n], [1]>
  %d_buffer = tile.alloc slot = 1 : memref<?xf32, #graph.ints<[n]>>
  %d = tile.view(%d_buffer) : !tile.view<f32, [n], [1]>
  tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
  tile.loop(%a, %c) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
  tile.loop(%a, %d) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK:      symbol n
// CHECK-NOT:  tile.barrier
// CHECK:      tile.loop(%a, %c)
// CHECK:      tile.barrier
// CHECK-NEXT: tile.loop(%a, %d)

// -----

// A measure is a barrier already.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, symbol m example 7 typical 256>} {
  %a_buffer = tile.alloc slot = 0 : memref<?xf32, #graph.ints<[n]>>
  %a = tile.view(%a_buffer) : !tile.view<f32, [n], [1]>
  %b_buffer = tile.alloc slot = 1 : memref<?xf32, #graph.ints<[n]>>
  %b = tile.view(%b_buffer) : !tile.view<f32, [n], [1]>
  %count = tile.alloc offset = 0 : memref<1xi64>
  tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
  tile.measure(%count) symbols = [m]
  tile.loop(%b, %a) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
    %e = tile.read operand = 0 : tensor<f32>
    tile.write(%e) operand = 1
  }
}
// CHECK:     symbol m
// CHECK-NOT: tile.barrier
// CHECK:     tile.loop(%b, %a)

// -----

// A host call without operands may touch anything, so no tile works during it.
%a_buffer = tile.alloc offset = 0 : memref<16xf32>
%a = tile.view(%a_buffer) : !tile.view<f32, [16], [1]>
%b_buffer = tile.alloc offset = 64 : memref<16xf32>
%b = tile.view(%b_buffer) : !tile.view<f32, [16], [1]>
tile.loop(%a, %b) schedule = <lanes = 8, vector_axis = 0, split_axis = 0> parallel {
  %e = tile.read operand = 0 : tensor<f32>
  tile.write(%e) operand = 1
}
pipeline.host_call function = "pause" argument = ""
// CHECK:      tile.loop(%a, %b)
// CHECK:      tile.barrier
// CHECK-NEXT: pipeline.host_call function = "pause"
// CHECK-NEXT: tile.barrier
