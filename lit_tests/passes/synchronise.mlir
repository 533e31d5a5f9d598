// RUN: benday-opt %s --split-input-file -p 'build-step,fuse,lay-out,schedule{tiles=2},allocate{tiles=2},synchronise' | filecheck %s

// Independent kernels need no barrier between them. One that reads another's result does.
%x = graph.input id = "x" : tensor<300x300xf32>
%a = graph.exp(%x) : tensor<300x300xf32>
%b = graph.tanh(%x) : tensor<300x300xf32>
%y = graph.matmul(%a, %b) spec = "mk,kn->mn" : tensor<300x300xf32>
graph.output(%y) id = "y"
// CHECK:      graph.exp
// CHECK-NOT:  tile.barrier
// CHECK:      graph.tanh
// CHECK:      tile.barrier
// CHECK-NEXT: tile.contract

// -----

// Small kernels all run on the first tile, in order.
%x = graph.input id = "x" : tensor<3x3xf32>
%a = graph.exp(%x) : tensor<3x3xf32>
%y = graph.matmul(%a, %a) spec = "mk,kn->mn" : tensor<3x3xf32>
graph.output(%y) id = "small"
// CHECK:      id = "small"
// CHECK-NOT:  tile.barrier
// CHECK:      tile.contract
