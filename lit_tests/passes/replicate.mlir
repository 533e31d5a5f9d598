// RUN: benday-opt %s --split-input-file -p replicate | filecheck %s

// What differs between replicas goes in a fork. All tiles share what follows the collective.
%xs = pipeline.stream id = "x" : memref<3x5xf32>
%ws = pipeline.variable id = "w" : memref<5xf32>
%which = pipeline.replica count = 3 : index
%x = pipeline.load(%xs, %which) : tensor<5xf32>
%w = pipeline.load(%ws) : tensor<5xf32>
%g = graph.mul(%x, %w) : tensor<5xf32>
%all = graph.all_gather(%g) replicas = 3 : tensor<3x5xf32>
%sum = graph.reduce(%all) combiner = "add" axes = [0] : tensor<1x5xf32>
%new = graph.reshape(%sum) shape = [5] : tensor<5xf32>
pipeline.store(%new, %ws)
// CHECK:      %w = pipeline.load(%ws)
// CHECK-NEXT: %[[EACH:.*]] = pipeline.local : memref<3x5xf32>
// CHECK-NEXT: pipeline.replicate count = 3
// CHECK-NEXT: ^bb0(%[[R:.*]]: index)
// CHECK-NEXT: %x = pipeline.load(%xs, %[[R]])
// CHECK-NEXT: %g = graph.mul(%x, %w)
// CHECK-NEXT: pipeline.store(%g, %[[EACH]], %[[R]])
// CHECK-NEXT: }
// CHECK-NEXT: %all = pipeline.load(%[[EACH]])
// CHECK-NEXT: %sum = graph.reduce(%all)

// -----

// A replica that needs a collective's result goes on in a second fork.
%xs = pipeline.stream id = "x" : memref<3x5xf32>
%ys = pipeline.anchor id = "y" : memref<3x3x5xf32>
%which = pipeline.replica count = 3 : index
%x = pipeline.load(%xs, %which) : tensor<5xf32>
%e = graph.exp(%x) : tensor<5xf32>
%all = graph.all_gather(%e) replicas = 3 : tensor<3x5xf32>
pipeline.store(%all, %ys, %which)
// CHECK:      pipeline.replicate count = 3
// CHECK:      %e = graph.exp
// CHECK:      %all = pipeline.load
// CHECK-NEXT: pipeline.replicate count = 3
// CHECK-NEXT: ^bb{{.}}(%[[R:.*]]: index)
// CHECK-NEXT: pipeline.store(%all, %ys, %[[R]])

// -----

// With one replica, a collective is a view.
%m = pipeline.local : memref<2x5xf32>
%x = pipeline.load(%m) : tensor<2x5xf32>
%y = graph.all_gather(%x) replicas = 1 : tensor<1x2x5xf32>
// CHECK:      %y = graph.broadcast(%x) shape = [1, 2, 5]
