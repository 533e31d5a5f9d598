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

// -----

// Three tiles do not divide 4096 rows, but share eight parts almost evenly.
%x = graph.input id = "x" : tensor<4096x5xf32>
%dy = graph.input id = "dy" : tensor<4096x7xf32>
%dw = graph.matmul(%x, %dy) spec = "mk,mn->kn" : tensor<5x7xf32>
graph.output(%dw) id = "dw"
// CHECK: graph.reshape(%x) shape = [8, 512, 5]
// CHECK: graph.reduce

// -----

// A prime number of rows has only parts that are too short.
%x = graph.input id = "x" : tensor<4099x5xf32>
%dw = graph.matmul(%x, %x) spec = "mk,mn->kn" : tensor<5x5xf32>
graph.output(%dw) id = "prime"
// CHECK-NOT: graph.reduce
// CHECK:     id = "prime"
