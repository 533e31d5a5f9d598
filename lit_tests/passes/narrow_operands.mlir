// RUN: benday-opt %s --split-input-file -p 'narrow-operands{precision=float16 partials=half}' | filecheck %s

// Operands are rounded beneath their views, and the product stays float32.
%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<3x5xf32>
%t = graph.transpose(%w) perm = [1, 0] : tensor<5x3xf32>
%y = graph.matmul(%x, %t) spec = "mk,kn->mn" : tensor<2x3xf32>
graph.output(%y) id = "y"
// CHECK:      %[[XH:.*]] = graph.cast(%x) to = "float16"
// CHECK-NEXT: %[[X:.*]] = graph.cast(%[[XH]]) to = "float32"
// CHECK-NEXT: %[[WH:.*]] = graph.cast(%w) to = "float16"
// CHECK-NEXT: %[[W:.*]] = graph.cast(%[[WH]]) to = "float32"
// CHECK-NEXT: %[[T:.*]] = graph.transpose(%[[W]])
// CHECK-NEXT: graph.matmul(%[[X]], %[[T]]) {{.*}}partials = "half"{{.*}} : tensor<2x3xf32>

// -----

// A constant that would become infinite is left alone.
%x = graph.input id = "x" : tensor<2x5xf32>
%mask = graph.constant value = float32[-3.0e+38] shape = [5, 3] : tensor<5x3xf32>
%y = graph.matmul(%x, %mask) spec = "mk,kn->mn" : tensor<2x3xf32>
graph.output(%y) id = "y"
// CHECK:      graph.cast(%x) to = "float16"
// CHECK:      graph.matmul(%{{.*}}, %mask)
