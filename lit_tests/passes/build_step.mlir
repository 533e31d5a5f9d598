// RUN: benday-opt %s --split-input-file -p 'build-step{batches=4 accumulation=3 unbatched=mask}' | filecheck %s

// Streams and anchors gain an axis for each loop, unless they are unbatched.
%x = graph.input id = "x" : tensor<2x5xf32>
%mask = graph.input id = "mask" : tensor<2x5xf32>
%y = graph.mul(%x, %mask) : tensor<2x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[YS:.*]] = pipeline.anchor id = "y" : memref<4x3x2x5xf32>
// CHECK-NEXT: %[[MASK:.*]] = pipeline.stream id = "mask" : memref<2x5xf32>
// CHECK-NEXT: %[[XS:.*]] = pipeline.stream id = "x" : memref<4x3x2x5xf32>
// CHECK-NEXT: pipeline.repeat over = "batches" count = 4
// CHECK-NEXT: ^bb0(%[[B:.*]]: index)
// CHECK-NEXT: pipeline.repeat over = "micro-batches" count = 3
// CHECK-NEXT: ^bb{{.}}(%[[M:.*]]: index)
// CHECK-NEXT: %x = pipeline.load(%[[XS]], %[[B]], %[[M]])
// CHECK-NEXT: %mask = pipeline.load(%[[MASK]])
// CHECK-NEXT: %y = graph.mul(%x, %mask)
// CHECK-NEXT: pipeline.store(%y, %[[YS]], %[[B]], %[[M]])

// -----

// An anchor keeps the last value, a sum that starts at zero, or every sixth value.
%x = graph.input id = "x" : tensor<2x5xf32>
graph.output(%x) id = "last" sample = "final"
graph.output(%x) id = "total" sample = "sum"
graph.output(%x) id = "some" period = 6
// CHECK:      %[[SOME:.*]] = pipeline.anchor id = "some" : memref<2x2x5xf32>
// CHECK-NEXT: %[[TOTAL:.*]] = pipeline.anchor id = "total" : memref<2x5xf32>
// CHECK-NEXT: %[[ZERO:.*]] = graph.constant value = float32[0.0]
// CHECK-NEXT: pipeline.store(%[[ZERO]], %[[TOTAL]])
// CHECK-NEXT: %[[LAST:.*]] = pipeline.anchor id = "last" : memref<2x5xf32>
// CHECK:      pipeline.store(%x, %[[LAST]])
// CHECK-NEXT: %[[OLD:.*]] = pipeline.load(%[[TOTAL]])
// CHECK-NEXT: %[[NEW:.*]] = graph.add(%[[OLD]], %x)
// CHECK-NEXT: pipeline.store(%[[NEW]], %[[TOTAL]])
// CHECK-NEXT: %[[NOW:.*]] = pipeline.index(%{{.*}}) scales = [3, 1]
// CHECK-NEXT: %[[LEFT:.*]] = pipeline.index(%[[NOW]]) scales = [1] offset = 1 modulus = 6
// CHECK-NEXT: pipeline.when_zero(%[[LEFT]])
// CHECK-NEXT: %[[SLOT:.*]] = pipeline.index(%[[NOW]]) scales = [1] divisor = 6
// CHECK-NEXT: pipeline.store(%x, %[[SOME]], %[[SLOT]])

// -----

// SGD: the first micro-batch overwrites the accumulator, and the update follows the commit point.
%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<2x5xf32>
%g = graph.accumulate(%x) id = "Accum___w" : tensor<2x5xf32>
graph.update {
  %lr = graph.scalar id = "lr" : tensor<f32>
  %rate = graph.broadcast(%lr) shape = [2, 5] : tensor<2x5xf32>
  %change = graph.mul(%rate, %g) : tensor<2x5xf32>
  %new = graph.sub(%w, %change) : tensor<2x5xf32>
  graph.assign(%new) id = "w"
}
// CHECK:      %[[LR:.*]] = pipeline.scalar id = "lr"
// CHECK:      %[[ACCUM:.*]] = pipeline.local id = "Accum___w"
// CHECK:      %[[W:.*]] = pipeline.variable id = "w"
// CHECK:      pipeline.repeat over = "micro-batches"
// CHECK:      %[[OLD:.*]] = pipeline.load(%[[ACCUM]])
// CHECK-NEXT: %[[SUM:.*]] = graph.add(%[[OLD]], %x)
// CHECK:      %g = graph.select(%{{.*}}, %x, %[[SUM]])
// CHECK-NEXT: pipeline.store(%g, %[[ACCUM]])
// CHECK-NEXT: }
// CHECK-NEXT: pipeline.commit
// CHECK-NEXT: %[[G:.*]] = pipeline.load(%[[ACCUM]])
// CHECK-NEXT: %[[BEFORE:.*]] = pipeline.load(%[[W]])
// CHECK-NEXT: %lr = pipeline.load(%[[LR]])
// CHECK:      %change = graph.mul(%rate, %[[G]])
// CHECK-NEXT: %new = graph.sub(%[[BEFORE]], %change)
// CHECK-NEXT: pipeline.store(%new, %[[W]])

// -----

// Adam: its moments are variables, which are read and written after the commit point.
%x = graph.input id = "x" : tensor<2x5xf32>
%w = graph.weight id = "w" : tensor<2x5xf32>
%g = graph.accumulate(%x) id = "Accum___w" : tensor<2x5xf32>
graph.update {
  %m = graph.weight id = "Accl1___w" : tensor<2x5xf32>
  %v = graph.weight id = "Accl2___w" : tensor<2x5xf32>
  %square = graph.mul(%g, %g) : tensor<2x5xf32>
  %new_m = graph.add(%m, %g) : tensor<2x5xf32>
  %new_v = graph.add(%v, %square) : tensor<2x5xf32>
  %root = graph.sqrt(%new_v) : tensor<2x5xf32>
  %change = graph.div(%new_m, %root) : tensor<2x5xf32>
  %new = graph.sub(%w, %change) : tensor<2x5xf32>
  graph.assign(%new_m) id = "Accl1___w"
  graph.assign(%new_v) id = "Accl2___w"
  graph.assign(%new) id = "w"
}
// CHECK:      %[[V:.*]] = pipeline.variable id = "Accl2___w"
// CHECK:      %[[M:.*]] = pipeline.variable id = "Accl1___w"
// CHECK:      %[[W:.*]] = pipeline.variable id = "w"
// CHECK:      pipeline.commit
// CHECK:      %m = pipeline.load(%[[M]])
// CHECK-NEXT: %v = pipeline.load(%[[V]])
// CHECK:      pipeline.store(%new_m, %[[M]])
// CHECK-NEXT: pipeline.store(%new_v, %[[V]])
// CHECK-NEXT: pipeline.store(%new, %[[W]])

// -----

// Micro-batches assign to a copy, which the update may revert and which is written back last.
%x = graph.input id = "x" : tensor<2x5xf32>
graph.assign(%x) id = "mean"
graph.update {
  %skip = graph.scalar id = "skip" : tensor<i1>
  graph.revert(%skip)
}
// CHECK:      %[[MEAN:.*]] = pipeline.variable id = "mean"
// CHECK:      %[[COPY:.*]] = pipeline.local id = "mean"
// CHECK:      %[[START:.*]] = pipeline.load(%[[MEAN]])
// CHECK-NEXT: pipeline.store(%[[START]], %[[COPY]])
// CHECK:      pipeline.store(%x, %[[COPY]])
// CHECK-NEXT: }
// CHECK-NEXT: pipeline.commit
// CHECK:      %[[KEPT:.*]] = graph.select
// CHECK-NEXT: pipeline.store(%[[KEPT]], %[[COPY]])
// CHECK-NEXT: %[[END:.*]] = pipeline.load(%[[COPY]])
// CHECK-NEXT: pipeline.store(%[[END]], %[[MEAN]])

// -----

// Overflows are counted in the inner loop, and the loss scale changes in the outer one.
%overflows = graph.input id = "overflows" : tensor<f32>
%count = graph.accumulate(%overflows) id = "Accum___autoLossScaleStats" : tensor<f32>
graph.update {
  %scale = graph.weight id = "lossScaling___" : tensor<f32>
  %half = graph.constant value = float32[0.5] : tensor<f32>
  %calm = graph.lt(%count, %half) : tensor<i1>
  %smaller = graph.mul(%scale, %half) : tensor<f32>
  %next = graph.select(%calm, %scale, %smaller) : tensor<f32>
  graph.assign(%next) id = "lossScaling___"
}
// CHECK:      %[[SCALE:.*]] = pipeline.variable id = "lossScaling___"
// CHECK:      %[[STATS:.*]] = pipeline.local id = "Accum___autoLossScaleStats"
// CHECK:      pipeline.repeat over = "micro-batches"
// CHECK:      pipeline.store(%count, %[[STATS]])
// CHECK-NEXT: }
// CHECK-NEXT: pipeline.commit
// CHECK-NEXT: %[[COUNT:.*]] = pipeline.load(%[[STATS]])
// CHECK:      %calm = graph.lt(%[[COUNT]], %half)
// CHECK:      pipeline.store(%next, %[[SCALE]])
// CHECK-NEXT: }
