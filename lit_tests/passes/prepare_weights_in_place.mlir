// RUN: benday-opt %s -p 'build-step,prepare-weights{packs_floats=false}' | filecheck %s

// A float matrix gets no copy. One of halves is still packed.
%x = graph.input id = "x" : tensor<3x7xf32>
%w = graph.weight id = "w" : tensor<7x27xf32>
%h = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<3x27xf32>
%half = graph.weight id = "v" : tensor<27x5xf16>
%v = graph.cast(%half) to = "float32" : tensor<27x5xf32>
%y = graph.matmul(%h, %v) spec = "mk,kn->mn" : tensor<3x5xf32>
graph.output(%y) id = "y"
// CHECK: %h = graph.matmul(
// CHECK: pipeline.packed_matmul(%h,
