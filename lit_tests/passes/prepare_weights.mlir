// RUN: benday-opt %s --split-input-file -p 'build-step,prepare-weights{target=avx2}' | filecheck %s

// A frozen matrix is packed once, into panels of 16 columns with the last filled up.
%x = graph.input id = "x" : tensor<3x7xf32>
%w = graph.weight id = "w" : tensor<27x7xf32>
%y = graph.matmul(%x, %w) spec = "mk,nk->mn" : tensor<3x27xf32>
graph.output(%y) id = "y"
// CHECK:      %[[PANELS:.*]] = pipeline.derived id = "{{.*}}" : memref<2x7x16xf32>
// CHECK-NEXT: pipeline.prepare(%[[PANELS]]) {
// CHECK:        graph.pad{{.*}} after = [0, 0, 5]
// CHECK:        pipeline.store({{.*}}, %[[PANELS]])
// CHECK:      %[[W:.*]] = pipeline.load(%[[PANELS]])
// CHECK-NEXT: pipeline.packed_matmul({{.*}}, %[[W]]) spec = "mk,kn->mn"

// -----

// Arithmetic on frozen weights leaves the step, and its broadcast stays a view.
%x = graph.input id = "x" : tensor<3x7xf32>
%w = graph.weight id = "variance" : tensor<7xf32>
%root = graph.sqrt(%w) : tensor<7xf32>
%roots = graph.broadcast(%root) shape = [3, 7] : tensor<3x7xf32>
%y = graph.div(%x, %roots) : tensor<3x7xf32>
graph.output(%y) id = "y"
// CHECK:      pipeline.derived id = "{{.*}}" : memref<7xf32>
// CHECK:        graph.sqrt
// CHECK:      }
// CHECK-NOT:  graph.sqrt
// CHECK:      graph.broadcast

// -----

// Layers that are alike share one body.
%x = graph.input id = "x" : tensor<3x7xf32>
%v = graph.weight id = "v" : tensor<7x7xf32>
%w = graph.weight id = "w" : tensor<7x7xf32>
%h = graph.matmul(%x, %v) spec = "mk,kn->mn" : tensor<3x7xf32>
%y = graph.matmul(%h, %w) spec = "mk,kn->mn" : tensor<3x7xf32>
graph.output(%y) id = "y"
// CHECK:      %[[SECOND:.*]] = pipeline.derived
// CHECK-NEXT: %[[FIRST:.*]] = pipeline.derived
// CHECK-NEXT: pipeline.prepare(%[[FIRST]]) {
// CHECK-NEXT:   pipeline.variable id = "v"
// CHECK:      %[[W:.*]] = pipeline.variable id = "w"
// CHECK:      pipeline.prepare_like(%[[SECOND]], %[[FIRST]], %[[W]])

// -----

// A weight that the step changes is not prepared.
%x = graph.input id = "x" : tensor<3x7xf32>
%w = graph.weight id = "trained" : tensor<7x7xf32>
%y = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<3x7xf32>
graph.output(%y) id = "y"
graph.update {
  %new = graph.tanh(%w) : tensor<7x7xf32>
  graph.assign(%new) id = "trained"
}
// CHECK-NOT:  pipeline.derived
// CHECK:      graph.matmul

// -----

// A matrix is packed for any number of rows.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256>} {
  %x = graph.input id = "x" : tensor<?x7xf32, #graph.ints<[n]>>
  %w = graph.weight id = "w" : tensor<27x7xf32>
  %y = graph.matmul(%x, %w) spec = "mk,nk->mn" : tensor<?x27xf32, #graph.ints<[n]>>
  graph.output(%y) id = "y"
}
// CHECK: pipeline.derived id = "{{.*}}" : memref<2x7x16xf32>
// CHECK: pipeline.packed_matmul{{.*}} : tensor<?x27xf32, #graph.ints<[n]>>

// -----

// What depends on a run-time size stays in the step, though it reads only a frozen weight.
builtin.module attributes {sizes = #graph.assumptions<symbol n example 7 typical 256, guard n at_most 64 "">} {
  %w = graph.weight id = "positions" : tensor<64xf32>
  %first = graph.slice(%w) starts = [0] steps = [1] shape = [n] : tensor<?xf32, #graph.ints<[n]>>
  %y = graph.reduce(%first) combiner = "add" axes = [0] : tensor<1xf32>
  graph.output(%y) id = "y"
}
// CHECK:     guard n at_most 64
// CHECK-NOT: pipeline.prepare
// CHECK:     %y = graph.reduce(%first)

// -----

// Halves are packed as they are.
%x = graph.input id = "x" : tensor<3x7xf32>
%half = graph.weight id = "w" : tensor<7x27xf16>
%w = graph.cast(%half) to = "float32" : tensor<7x27xf32>
%y = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<3x27xf32>
graph.output(%y) id = "y"
// CHECK: pipeline.derived id = "{{.*}}" : memref<2x7x16xf16>
// CHECK: pipeline.packed_matmul({{.*}} factors = <float32, float16>

// -----

// So are codes. Each of three blocks is a row of scales and four rows of words.
%x = graph.input id = "x" : tensor<3x48xf32>
%codes = graph.weight id = "w" : tensor<48x27xi8>
%s = graph.weight id = "s" : tensor<27xf32>
%steps = graph.cast(%codes) to = "float32" : tensor<48x27xf32>
%scales = graph.broadcast(%s) shape = [48, 27] : tensor<48x27xf32>
%w = graph.mul(%steps, %scales) : tensor<48x27xf32>
%y = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<3x27xf32>
graph.output(%y) id = "y"
// CHECK: pipeline.derived id = "{{.*}}" : memref<2x15x16xui32>
// CHECK: pipeline.packed_matmul({{.*}} factors = <float32, uint8, block = 16>
