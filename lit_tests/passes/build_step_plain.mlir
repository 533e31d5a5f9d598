// RUN: benday-opt %s --split-input-file -p build-step | filecheck %s

// With one micro-batch the commit point follows the last check, so updates can fuse with gradients.
%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<2x5xf32>
%holds = graph.input id = "holds" : tensor<i1>
graph.check(%holds) message = "a label is out of range"
%g = graph.mul(%x, %w) attributes {backward} : tensor<2x5xf32>
graph.update {
  graph.assign(%g) id = "w"
}
// CHECK-NOT:  pipeline.repeat
// CHECK:      graph.check
// CHECK-NEXT: pipeline.commit
// CHECK-NEXT: %g = graph.mul
// CHECK-NEXT: pipeline.store(%g,
