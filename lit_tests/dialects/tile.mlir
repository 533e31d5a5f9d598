// Each tile op reads back from both of its forms.
// RUN: benday-opt %s | filecheck %s
// RUN: benday-opt %s --print-op-generic | benday-opt | filecheck %s

tile.arena size = 1024 scratch = 192
%a = tile.alloc id = "a" offset = 192 : memref<3x5xf32>
%ranks = tile.alloc offset = 256 : memref<3x5xi64>
%yes = tile.constant value = bool[true] : memref<i1>
%rows = tile.view(%a) : !tile.view<f32, [3, 5], [5, 1]>
%firsts = tile.view(%a) offset = 1 : !tile.view<f32, [3, 5], [5, 0]>
%order = tile.view(%ranks) : !tile.view<i64, [3, 5], [5, 1]>
%holds = tile.view(%yes) : !tile.view<i1, [], []>
%lhs = tile.view(%a) : !tile.view<f32, [3, 5, 2], [5, 0, 1]>
%rhs = tile.view(%a) : !tile.view<f32, [3, 5, 2], [0, 1, 5]>
// CHECK:      tile.arena size = 1024 scratch = 192
// CHECK-NEXT: %a = tile.alloc id = "a" offset = 192 : memref<3x5xf32>
// CHECK-NEXT: %ranks = tile.alloc offset = 256 : memref<3x5xi64>
// CHECK-NEXT: %yes = tile.constant value = bool[true] : memref<i1>
// CHECK-NEXT: %rows = tile.view(%a) : !tile.view<f32, [3, 5], [5, 1]>
// CHECK-NEXT: %firsts = tile.view(%a) offset = 1 : !tile.view<f32, [3, 5], [5, 0]>
// CHECK-NEXT: %order = tile.view(%ranks) : !tile.view<i64, [3, 5], [5, 1]>
// CHECK-NEXT: %holds = tile.view(%yes) : !tile.view<i1, [], []>
// CHECK-NEXT: %lhs = tile.view(%a) : !tile.view<f32, [3, 5, 2], [5, 0, 1]>
// CHECK-NEXT: %rhs = tile.view(%a) : !tile.view<f32, [3, 5, 2], [0, 1, 5]>

%x = graph.input id = "x" : tensor<3x5xf32>
%negated = tile.fused(%x) shape = [3, 5] : tensor<3x5xf32> {
  %element = tile.read operand = 0 : tensor<f32>
  %minus = graph.neg(%element) : tensor<f32>
  tile.write(%minus) operand = 1
}
// CHECK-NEXT: %x = graph.input id = "x" : tensor<3x5xf32>
// CHECK-NEXT: %negated = tile.fused(%x) shape = [3, 5] : tensor<3x5xf32> {
// CHECK-NEXT:   %element = tile.read operand = 0 : tensor<f32>
// CHECK-NEXT:   %minus = graph.neg(%element) : tensor<f32>
// CHECK-NEXT:   tile.write(%minus) operand = 1
// CHECK-NEXT: }

tile.loop(%rows, %firsts) inner = [1] schedule = <lanes = 4, vector_axis = 1, split_axis = 0, dynamic_axes = [0]> parallel {
  %term = tile.read operand = 0 : tensor<f32>
  %sum = tile.reduce(%term) combiner = "add" : tensor<f32>
  tile.write(%sum) operand = 1
}
tile.barrier
// CHECK-NEXT: tile.loop(%rows, %firsts) inner = [1] schedule = <lanes = 4, vector_axis = 1, split_axis = 0, dynamic_axes = [0]> parallel {
// CHECK-NEXT:   %term = tile.read operand = 0 : tensor<f32>
// CHECK-NEXT:   %sum = tile.reduce(%term) combiner = "add" : tensor<f32>
// CHECK-NEXT:   tile.write(%sum) operand = 1
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier

tile.contract(%lhs, %rhs, %rows) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 3, columns = 8, row_block = 3, column_block = 8, depth_block = 2, pack_rhs> epilogue = <lanes = 8, prefetch_views = [2]> partials = "half" {
  %product = tile.product : tensor<f32>
  tile.write(%product) operand = 2
}
tile.sort(%rows, %order) descending
tile.check(%holds) message = "an index is out of range"
// CHECK-NEXT: tile.contract(%lhs, %rhs, %rows) axes = <rows = 1, columns = 1, depth = 1> schedule = <lanes = 8, rows = 3, columns = 8, row_block = 3, column_block = 8, depth_block = 2, pack_rhs> epilogue = <lanes = 8, prefetch_views = [2]> partials = "half" {
// CHECK-NEXT:   %product = tile.product : tensor<f32>
// CHECK-NEXT:   tile.write(%product) operand = 2
// CHECK-NEXT: }
// CHECK-NEXT: tile.sort(%rows, %order) descending
// CHECK-NEXT: tile.check(%holds) message = "an index is out of range"
