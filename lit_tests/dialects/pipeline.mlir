// Each pipeline op reads back from both of its forms.
// RUN: benday-opt %s | filecheck %s
// RUN: benday-opt %s --print-op-generic | benday-opt | filecheck %s

%xs = pipeline.stream id = "x" : memref<7x2x5xf32>
%ys = pipeline.anchor id = "y" : memref<7x2x3xf32>
%w = pipeline.variable id = "w" : memref<5x3xf32>
%rate = pipeline.scalar id = "rate" : memref<f32>
%panels = pipeline.derived id = "ab12" : memref<1x5x8xf32>
%flag = pipeline.local : memref<i1>
%ring = pipeline.stash id = "Stashed___x" : memref<3x2x5xf32>
%which = pipeline.replica count = 2 : index
// CHECK:      %xs = pipeline.stream id = "x" : memref<7x2x5xf32>
// CHECK-NEXT: %ys = pipeline.anchor id = "y" : memref<7x2x3xf32>
// CHECK-NEXT: %w = pipeline.variable id = "w" : memref<5x3xf32>
// CHECK-NEXT: %rate = pipeline.scalar id = "rate" : memref<f32>
// CHECK-NEXT: %panels = pipeline.derived id = "ab12" : memref<1x5x8xf32>
// CHECK-NEXT: %flag = pipeline.local : memref<i1>
// CHECK-NEXT: %ring = pipeline.stash id = "Stashed___x" : memref<3x2x5xf32>
// CHECK-NEXT: %which = pipeline.replica count = 2 : index

pipeline.prepare(%panels) arena = 64 {
  %weights = pipeline.load(%w) : tensor<5x3xf32>
}
pipeline.prepare_like(%panels, %panels, %w)
pipeline.repeat over = "batches" count = 7 {
^bb0(%batch: index):
  %x = pipeline.load(%xs, %batch) : tensor<2x5xf32>
  %packed = pipeline.load(%panels) : tensor<1x5x8xf32>
  %y = pipeline.packed_matmul(%x, %packed) spec = "mk,kn->mn" : tensor<2x3xf32>
  %slot = pipeline.index(%batch, %which) scales = [2, 1] offset = 1 divisor = 2 modulus = 3 : index
  pipeline.when_zero(%slot) {
    pipeline.store(%y, %ys, %batch)
  }
}
// CHECK-NEXT: pipeline.prepare(%panels) arena = 64 {
// CHECK-NEXT:   %weights = pipeline.load(%w) : tensor<5x3xf32>
// CHECK-NEXT: }
// CHECK-NEXT: pipeline.prepare_like(%panels, %panels, %w)
// CHECK-NEXT: pipeline.repeat over = "batches" count = 7 {
// CHECK-NEXT: ^bb0(%batch: index):
// CHECK-NEXT:   %x = pipeline.load(%xs, %batch) : tensor<2x5xf32>
// CHECK-NEXT:   %packed = pipeline.load(%panels) : tensor<1x5x8xf32>
// CHECK-NEXT:   %y = pipeline.packed_matmul(%x, %packed) spec = "mk,kn->mn" : tensor<2x3xf32>
// CHECK-NEXT:   %slot = pipeline.index(%batch, %which) scales = [2, 1] offset = 1 divisor = 2 modulus = 3 : index
// CHECK-NEXT:   pipeline.when_zero(%slot) {
// CHECK-NEXT:     pipeline.store(%y, %ys, %batch)
// CHECK-NEXT:   }
// CHECK-NEXT: }

pipeline.cycles fill = 2 main = 5 flush = 2 {
^bb0(%cycle: index):
  pipeline.concurrent {
    pipeline.stage(%cycle) stage = 2 depth = 7 {
    ^bb0(%micro: index):
      %kept = pipeline.restore(%ring, %micro) : tensor<2x5xf32>
    }
  } {
    pipeline.replicate count = 2 frame = 128 {
    ^bb0(%member: index):
      pipeline.host_call(%rate) function = "print" argument = "rate"
    }
  }
}
// CHECK-NEXT: pipeline.cycles fill = 2 main = 5 flush = 2 {
// CHECK-NEXT: ^bb0(%cycle: index):
// CHECK-NEXT:   pipeline.concurrent {
// CHECK-NEXT:     pipeline.stage(%cycle) stage = 2 depth = 7 {
// CHECK-NEXT:     ^bb0(%micro: index):
// CHECK-NEXT:       %kept = pipeline.restore(%ring, %micro) : tensor<2x5xf32>
// CHECK-NEXT:     }
// CHECK-NEXT:   } {
// CHECK-NEXT:     pipeline.replicate count = 2 frame = 128 {
// CHECK-NEXT:     ^bb0(%member: index):
// CHECK-NEXT:       pipeline.host_call(%rate) function = "print" argument = "rate"
// CHECK-NEXT:     }
// CHECK-NEXT:   }
// CHECK-NEXT: }

pipeline.while(%flag) {
  pipeline.if(%flag) {
    pipeline.commit
  } {
    pipeline.commit
  }
}
// CHECK-NEXT: pipeline.while(%flag) {
// CHECK-NEXT:   pipeline.if(%flag) {
// CHECK-NEXT:     pipeline.commit
// CHECK-NEXT:   } {
// CHECK-NEXT:     pipeline.commit
// CHECK-NEXT:   }
// CHECK-NEXT: }
