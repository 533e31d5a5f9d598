// RUN: benday-opt %s --split-input-file -p recognise-quantised,simplify | filecheck %s

// A scale for each column leaves the sum, which is then one of integers.
%x = graph.input id = "x" : tensor<2x5xui8>
%w = graph.weight id = "w" : tensor<5x3xi8>
%s = graph.weight id = "s" : tensor<3xf32>
%t = graph.constant value = float32[0.5] shape = [2, 5] : tensor<2x5xf32>
%xi = graph.cast(%x) to = "int32" : tensor<2x5xi32>
%xf = graph.cast(%xi) to = "float32" : tensor<2x5xf32>
%a = graph.mul(%xf, %t) : tensor<2x5xf32>
%wi = graph.cast(%w) to = "int32" : tensor<5x3xi32>
%wf = graph.cast(%wi) to = "float32" : tensor<5x3xf32>
%scales = graph.broadcast(%s) shape = [5, 3] : tensor<5x3xf32>
%b = graph.mul(%wf, %scales) : tensor<5x3xf32>
%y = graph.matmul(%a, %b) spec = "mk,kn->mn" : tensor<2x3xf32>
graph.output(%y) id = "y"
// CHECK:      %[[SUMS:.*]] = graph.matmul(%xi, %wi) spec = "mk,kn->mn" : tensor<2x3xi32>
// CHECK-NEXT: %[[FLOATS:.*]] = graph.cast(%[[SUMS]]) to = "float32"
// CHECK:      graph.mul(%[[FLOATS]],

// -----

// A scale for each step of the depth cannot leave it.
%x = graph.input id = "x" : tensor<2x5xui8>
%s = graph.weight id = "s" : tensor<5xf32>
%xi = graph.cast(%x) to = "int32" : tensor<2x5xi32>
%xf = graph.cast(%xi) to = "float32" : tensor<2x5xf32>
%scales = graph.broadcast(%s) shape = [2, 5] : tensor<2x5xf32>
%a = graph.mul(%xf, %scales) : tensor<2x5xf32>
%y = graph.matmul(%a, %a) spec = "mk,nk->mn" : tensor<2x2xf32>
graph.output(%y) id = "y"
// CHECK: graph.matmul(%a, %a) spec = "mk,nk->mn" : tensor<2x2xf32>
