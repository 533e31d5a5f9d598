// RUN: benday-opt %s --split-input-file -p pipeline-stages | filecheck %s

// Three stages on two devices. One stash serves two restores, and the weight is loaded again.
%xs = pipeline.stream id = "x" : memref<7x5xf32>
%ys = pipeline.anchor id = "y" : memref<7x5xf32>
%ws = pipeline.variable id = "w" : memref<5xf32>
pipeline.repeat over = "micro-batches" count = 7 {
^bb0(%m: index):
  %x = pipeline.load(%xs, %m) : tensor<5xf32>
  %w = pipeline.load(%ws) : tensor<5xf32>
  %a = graph.mul(%x, %w) attributes {stage = #builtin.int<0>, device = #builtin.int<0>} : tensor<5xf32> loc("a"("Mul"))
  %b = graph.neg(%a) attributes {stage = #builtin.int<1>, device = #builtin.int<1>} : tensor<5xf32> loc("b"("Neg"))
  %c = graph.add(%b, %a) attributes {stage = #builtin.int<2>, device = #builtin.int<0>} : tensor<5xf32> loc("c"("Add"))
  %d = graph.div(%c, %w) attributes {stage = #builtin.int<2>, device = #builtin.int<0>} : tensor<5xf32> loc("d"("Div"))
  pipeline.store(%d, %ys, %m)
}
// CHECK:      %[[A:.*]] = pipeline.stash id = "Stashed___a" : memref<3x5xf32>
// CHECK-NEXT: %[[B:.*]] = pipeline.stash id = "Stashed___b" : memref<2x5xf32>
// CHECK-NEXT: pipeline.cycles fill = 2 main = 5 flush = 2
// CHECK-NEXT: ^bb0(%[[CYCLE:.*]]: index)
// CHECK-NEXT: pipeline.concurrent
// CHECK-NEXT: pipeline.stage(%[[CYCLE]]) stage = 0 depth = 7
// CHECK-NEXT: ^bb{{.}}(%[[M:.*]]: index)
// CHECK:      %[[PRODUCT:.*]] = graph.mul
// CHECK-NEXT: %[[SLOT:.*]] = pipeline.index(%[[M]]) scales = [1] modulus = 3
// CHECK-NEXT: pipeline.store(%[[PRODUCT]], %[[A]], %[[SLOT]])
// CHECK:      pipeline.stage(%[[CYCLE]]) stage = 2 depth = 7
// CHECK:      pipeline.restore(%[[B]],
// CHECK:      pipeline.restore(%[[A]],
// CHECK:      pipeline.load(%ws)
// CHECK:      } {
// CHECK-NEXT: pipeline.stage(%[[CYCLE]]) stage = 1 depth = 7
// CHECK:      pipeline.restore(%[[A]],
// CHECK-NEXT: %[[MINUS:.*]] = graph.neg
// CHECK:      pipeline.store(%[[MINUS]], %[[B]],

// -----

// With too few micro-batches, no cycle has all stages busy.
%xs = pipeline.stream id = "x" : memref<2x5xf32>
%ys = pipeline.anchor id = "y" : memref<2x5xf32>
%ws = pipeline.variable id = "w" : memref<5xf32>
pipeline.repeat over = "micro-batches" count = 2 {
^bb0(%m: index):
  %x = pipeline.load(%xs, %m) : tensor<5xf32>
  %w = pipeline.load(%ws) : tensor<5xf32>
  %a = graph.mul(%x, %w) attributes {stage = #builtin.int<0>, device = #builtin.int<0>} : tensor<5xf32> loc("a"("Mul"))
  %b = graph.neg(%a) attributes {stage = #builtin.int<1>, device = #builtin.int<1>} : tensor<5xf32> loc("b"("Neg"))
  %c = graph.add(%b, %a) attributes {stage = #builtin.int<2>, device = #builtin.int<0>} : tensor<5xf32> loc("c"("Add"))
  %d = graph.div(%c, %w) attributes {stage = #builtin.int<2>, device = #builtin.int<0>} : tensor<5xf32> loc("d"("Div"))
  pipeline.store(%d, %ys, %m)
}
// CHECK:      pipeline.cycles fill = 2 main = 0 flush = 2
