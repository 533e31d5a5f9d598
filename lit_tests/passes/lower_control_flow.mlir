// RUN: benday-opt %s --split-input-file -p build-step,lower-control-flow | filecheck %s

// Both branches store to one memory.
%x = graph.input id = "x" : tensor<2x5xf32>
%c = graph.input id = "c" : tensor<i1>
%y = graph.if(%c) : tensor<2x5xf32> {
  %minus = graph.neg(%x) : tensor<2x5xf32>
  graph.yield(%minus)
} {
  graph.yield(%x)
}
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = pipeline.local : memref<2x5xf32>
// CHECK:      pipeline.store(%c, %[[C:.*]])
// CHECK-NEXT: pipeline.if(%[[C]])
// CHECK-NEXT: %[[MINUS:.*]] = graph.neg(%x)
// CHECK-NEXT: pipeline.store(%[[MINUS]], %[[Y]])
// CHECK-NEXT: } {
// CHECK-NEXT: pipeline.store(%x, %[[Y]])
// CHECK-NEXT: }
// CHECK-NEXT: %y = pipeline.load(%[[Y]])

// -----

// A while loop tests the memory of its first carried value.
%c = graph.input id = "c" : tensor<i1>
%y = graph.while(%c) : tensor<i1> {
^bb0(%going: tensor<i1>):
  %next = graph.not(%going) : tensor<i1>
  graph.yield(%next)
}
graph.output(%y) id = "y"
// CHECK:      pipeline.store(%c, %[[C:.*]])
// CHECK-NEXT: pipeline.while(%[[C]])
// CHECK-NEXT: %[[OLD:.*]] = pipeline.load(%[[C]])
// CHECK-NEXT: %[[NEW:.*]] = graph.not(%[[OLD]])
// CHECK-NEXT: pipeline.store(%[[NEW]], %[[C]])

// -----

// A reversed loop reads and writes its rows from the end.
%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.for(%x) count = 2 carried = 0 reverse : tensor<2x5xf32> {
^bb0(%row: tensor<5xf32>):
  %e = graph.exp(%row) : tensor<5xf32>
  graph.yield(%e)
}
graph.output(%y) id = "y"
// CHECK:      pipeline.store(%x, %[[XS:.*]])
// CHECK-NEXT: %[[YS:.*]] = pipeline.local
// CHECK-NEXT: pipeline.repeat over = "steps" count = 2
// CHECK-NEXT: ^bb0(%[[STEP:.*]]: index)
// CHECK-NEXT: %[[I:.*]] = pipeline.index(%[[STEP]]) scales = [-1] offset = 1
// CHECK-NEXT: %[[ROW:.*]] = pipeline.load(%[[XS]], %[[I]])
// CHECK-NEXT: %[[E:.*]] = graph.exp(%[[ROW]])
// CHECK-NEXT: pipeline.store(%[[E]], %[[YS]], %[[I]])

// -----

// A state that is also stacked is read from one row of its stack and written to the next.
%x = graph.input id = "x" : tensor<5xf32>
%last, %y = graph.for(%x) count = 3 carried = 1 : tensor<5xf32>, tensor<3x5xf32> {
^bb0(%state: tensor<5xf32>):
  %e = graph.exp(%state) : tensor<5xf32>
  graph.yield(%e, %e)
}
graph.output(%y) id = "y"
// CHECK:      %[[STACK:.*]] = pipeline.local : memref<4x5xf32>
// CHECK:      %[[NEXT:.*]] = pipeline.index({{.*}}) scales = [1] offset = 1
// CHECK-NEXT: %[[OLD:.*]] = pipeline.load(%[[STACK]],
// CHECK-NEXT: %[[NEW:.*]] = graph.exp(%[[OLD]])
// CHECK-NEXT: pipeline.store(%[[NEW]], %[[STACK]], %[[NEXT]])
// CHECK-NEXT: }
// CHECK:      graph.slice({{.*}}) starts = [1, 0]

// -----

// A host function is given a copy, which is read back.
%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.report(%x) function = "double" argument = "" : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      pipeline.store(%x, %[[M:.*]])
// CHECK-NEXT: pipeline.host_call(%[[M]]) function = "double"
// CHECK-NEXT: %y = pipeline.load(%[[M]])

// -----

// A run-time count stays one, and a reversed loop counts down from it.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<?x5xf32, #graph.ints<[n]>>
  %y = graph.for(%x) count = n carried = 0 reverse : tensor<?x5xf32, #graph.ints<[n]>> {
  ^bb0(%row: tensor<5xf32>):
    %minus = graph.neg(%row) : tensor<5xf32>
    graph.yield(%minus)
  }
  graph.output(%y) id = "y"
}
// CHECK: symbol n example 7 typical 256>
// CHECK: pipeline.repeat over = "steps" count = n
// CHECK: pipeline.index({{.*}}) scales = [-1] offset = n - 1
