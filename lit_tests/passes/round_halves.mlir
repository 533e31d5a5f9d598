// RUN: benday-opt %s -p 'build-step,round-halves' | filecheck %s --check-prefix=IEEE
// RUN: benday-opt %s -p 'build-step,round-halves{saturates=true}' | filecheck %s
// RUN: benday-opt %s -p 'build-step{batches=3},round-halves{dither=noise}' | filecheck %s --check-prefix=DITHER

%x = graph.input id = "x" : tensor<5xf16>
%negated = graph.neg(%x) : tensor<5xf16>
%sum = graph.add(%x, %negated) : tensor<5xf16>
graph.output(%sum) id = "sum"

// IEEE-NOT: graph.cast
// IEEE:     %sum = graph.add(%x, %negated) : tensor<5xf16>

// Negating is exact. The sum is made in float32, and is clamped unless it is infinite.
// CHECK: %negated = graph.neg(%x) : tensor<5xf16>
// CHECK: [[SUM:%.*]] = graph.add({{.*}}) : tensor<5xf32>
// CHECK: [[FINITE:%.*]] = graph.lt
// CHECK: float32[65504.0]
// CHECK: [[CLAMPED:%.*]] = graph.min
// CHECK: [[CHOSEN:%.*]] = graph.select([[FINITE]], [[CLAMPED]], [[SUM]])
// CHECK: %sum = graph.cast([[CHOSEN]]) to = "float16"

// The draw depends on the scalar and on the number of the batch.
// DITHER:     [[NUMBERS:%.*]] = pipeline.local id = "numbers" : memref<3xi64>
// DITHER:     [[NOISE:%.*]] = pipeline.scalar id = "noise"
// DITHER:     ^bb0([[BATCH:%.*]]: index)
// DITHER:     pipeline.load([[NOISE]])
// DITHER:     pipeline.load([[NUMBERS]], [[BATCH]])
// DITHER-NOT: 65504
// DITHER:     graph.floor
// DITHER:     %sum = graph.cast({{.*}}) to = "float16"
