// RUN: benday-opt %s -p differentiate,recompute | filecheck %s --check-prefix=MARKED
// RUN: benday-opt %s -p 'differentiate,recompute{policy=all},simplify' | filecheck %s --check-prefix=ALL

%x = graph.input id = "x" : tensor<2x5xf32>
%dy = graph.input id = "dy" : tensor<2x5xf32>
%a = graph.neg(%x) : tensor<2x5xf32>
%b = graph.exp(%a) attributes {recompute = #builtin.int<2>} : tensor<2x5xf32>
%y = graph.exp(%b) attributes {recompute = #builtin.int<1>} : tensor<2x5xf32>
graph.output(%y) id = "y"
%dx = graph.gradient(%y, %dy, %x) : tensor<2x5xf32>
graph.output(%dx) id = "dx"

// The marked op runs again just before the gradient that needs it.
// MARKED:      %[[DB:.*]] = graph.mul(%dy, %y)
// MARKED-NEXT: %[[A:.*]] = graph.barrier(%a)
// MARKED-NEXT: %[[B:.*]] = graph.exp(%[[A]])
// MARKED-NEXT: graph.mul(%[[DB]], %[[B]])

// Everything but the checkpoint runs again, and the barrier keeps the copies from being merged.
// ALL:      %[[DB:.*]] = graph.mul(%dy, %y)
// ALL-NEXT: %[[X:.*]] = graph.barrier(%x)
// ALL-NEXT: %[[A:.*]] = graph.neg(%[[X]])
// ALL-NEXT: %[[B:.*]] = graph.exp(%[[A]])
// ALL-NEXT: graph.mul(%[[DB]], %[[B]])
