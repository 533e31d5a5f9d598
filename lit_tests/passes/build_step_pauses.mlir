// RUN: benday-opt %s -p 'build-step{batches=3 pauses=batches}' | filecheck %s

// The host may fill a batch's input just before it is read.
%x = graph.input id = "x" : tensor<5xf32>
graph.output(%x) id = "y"
// CHECK:      [[PAUSE:%.*]] = pipeline.scalar id = "Pause___" : memref<i1>
// CHECK:      pipeline.repeat over = "batches" count = 3
// CHECK:      [[WANTED:%.*]] = pipeline.load([[PAUSE]])
// CHECK-NEXT: graph.if([[WANTED]])
// CHECK-NEXT: graph.report function = "Pause___"
// CHECK:      %x = pipeline.load
