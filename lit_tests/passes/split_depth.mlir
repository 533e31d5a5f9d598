// RUN: benday-opt %s --split-input-file -p 'build-step,split-depth{tiles=3}' | filecheck %s

// Each tile sums a third of the rows.
%x = graph.input id = "x" : tensor<6000x5xf32>
%dy = graph.input id = "dy" : tensor<6000x7xf32>
%dw = graph.matmul(%x, %dy) spec = "mk,mn->kn" : tensor<5x7xf32>
graph.output(%dw) id = "dw"
// CHECK: graph.reshape(%x) shape = [3, 2000, 5]
// CHECK: graph.matmul({{.*}}) spec = "amk,amn->akn" : tensor<3x5x7xf32>
// CHECK: graph.reduce({{.*}}) combiner = "add" axes = [0]

// -----

// Half partials are rounded in one fixed order, whatever the number of tiles.
%x = graph.input id = "x" : tensor<6000x5xf32>
%dw = graph.matmul(%x, %x) partials = "half" spec = "mk,mn->kn" : tensor<5x5xf32>
graph.output(%dw) id = "whole"
// CHECK-NOT: graph.reduce
// CHECK:     id = "whole"
