// RUN: benday-opt %s --split-input-file -p build-step,fuse,lay-out | filecheck %s

// Views become strides, and the kernel writes straight into the anchor.
%x = graph.input id = "x" : tensor<4x7xf32>
%t = graph.transpose(%x) perm = [1, 0] : tensor<7x4xf32>
%part = graph.slice(%t) starts = [5, 1] steps = [-2, 1] shape = [3, 3] : tensor<3x3xf32>
%y = graph.exp(%part) : tensor<3x3xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = pipeline.anchor
// CHECK-NEXT: %[[X:.*]] = pipeline.stream
// CHECK-NEXT: tile.view(%[[X]]) offset = 12 : !tile.view<f32, [3, 3], [-2, 7]>
// CHECK-NEXT: tile.view(%[[Y]]) : !tile.view<f32, [3, 3], [3, 1]>
// CHECK-NEXT: tile.loop
// CHECK-NOT:  tile.loop

// -----

// A concat is no copy: each part is computed in its place.
%a = graph.input id = "a" : tensor<2x3xf32>
%b = graph.input id = "b" : tensor<2x4xf32>
%left = graph.exp(%a) : tensor<2x3xf32>
%right = graph.tanh(%b) : tensor<2x4xf32>
%y = graph.concat(%left, %right) axis = 1 : tensor<2x7xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = pipeline.anchor
// CHECK:      tile.view(%[[Y]]) : !tile.view<f32, [2, 3], [7, 1]>
// CHECK-NEXT: tile.loop
// CHECK:      tile.view(%[[Y]]) offset = 3 : !tile.view<f32, [2, 4], [7, 1]>
// CHECK-NEXT: tile.loop
// CHECK-NOT:  tile.loop

// -----

// An update that reads each element as it writes it happens in place.
%w = graph.weight id = "w" : tensor<3x3xf32>
graph.update {
  %new = graph.tanh(%w) : tensor<3x3xf32>
  graph.assign(%new) id = "w"
}
// CHECK:      %[[W:.*]] = pipeline.variable
// CHECK-NOT:  tile.alloc
// CHECK:      pipeline.commit
// CHECK-NEXT: tile.view(%[[W]])
// CHECK-NEXT: tile.view(%[[W]])
// CHECK-NEXT: tile.loop
// CHECK-NOT:  tile.loop

// -----

// One that also reads the transpose would overwrite what it has yet to read, so it is copied.
%w = graph.weight id = "w" : tensor<3x3xf32>
graph.update {
  %t = graph.transpose(%w) perm = [1, 0] : tensor<3x3xf32>
  %new = graph.add(%w, %t) : tensor<3x3xf32>
  graph.assign(%new) id = "w"
}
// CHECK:      %[[NEW:.*]] = tile.alloc
// CHECK:      graph.add
// CHECK:      tile.view(%[[NEW]])
// CHECK:      tile.loop
