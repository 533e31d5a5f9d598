// RUN: benday-opt %s --split-input-file -p recognise | filecheck %s

// GELU, as PyTorch spells it before opset 20.
%x = graph.input id = "x" : tensor<3x5xf32>
%root = graph.constant value = float32[1.4142135] shape = [3, 5] : tensor<3x5xf32>
%one = graph.constant value = float32[1.0] shape = [3, 5] : tensor<3x5xf32>
%half = graph.constant value = float32[0.5] shape = [3, 5] : tensor<3x5xf32>
%z = graph.div(%x, %root) : tensor<3x5xf32>
%curve = graph.erf(%z) : tensor<3x5xf32>
%gate = graph.add(%curve, %one) : tensor<3x5xf32>
%twice = graph.mul(%x, %gate) : tensor<3x5xf32>
%y = graph.mul(%twice, %half) : tensor<3x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[Y:.*]] = graph.gelu(%x) : tensor<3x5xf32>
// CHECK-NEXT: graph.output(%[[Y]])

// -----

// Another constant makes another function.
%x = graph.input id = "x" : tensor<3x5xf32>
%root = graph.constant value = float32[1.5] shape = [3, 5] : tensor<3x5xf32>
%one = graph.constant value = float32[1.0] shape = [3, 5] : tensor<3x5xf32>
%half = graph.constant value = float32[0.5] shape = [3, 5] : tensor<3x5xf32>
%z = graph.div(%x, %root) : tensor<3x5xf32>
%curve = graph.erf(%z) : tensor<3x5xf32>
%gate = graph.add(%curve, %one) : tensor<3x5xf32>
%twice = graph.mul(%x, %gate) : tensor<3x5xf32>
%y = graph.mul(%twice, %half) : tensor<3x5xf32>
graph.output(%y) id = "other"
// CHECK:      graph.erf
// CHECK-NOT:  graph.gelu
// CHECK:      id = "other"

// -----

// Layer normalisation.
%x = graph.input id = "x" : tensor<3x5xf32>
%count = graph.constant value = float32[5.0] shape = [3, 1] : tensor<3x1xf32>
%epsilon = graph.constant value = float32[0.125] shape = [3, 1] : tensor<3x1xf32>
%sum = graph.reduce(%x) combiner = "add" axes = [1] : tensor<3x1xf32>
%mean = graph.div(%sum, %count) : tensor<3x1xf32>
%means = graph.broadcast(%mean) shape = [3, 5] : tensor<3x5xf32>
%c = graph.sub(%x, %means) : tensor<3x5xf32>
%squares = graph.mul(%c, %c) : tensor<3x5xf32>
%total = graph.reduce(%squares) combiner = "add" axes = [1] : tensor<3x1xf32>
%variance = graph.div(%total, %count) : tensor<3x1xf32>
%safe = graph.add(%variance, %epsilon) : tensor<3x1xf32>
%deviation = graph.sqrt(%safe) : tensor<3x1xf32>
%deviations = graph.broadcast(%deviation) shape = [3, 5] : tensor<3x5xf32>
%y = graph.div(%c, %deviations) : tensor<3x5xf32>
graph.output(%y) id = "y"
// CHECK:      %[[EPSILON:.*]] = graph.constant value = float32[0.125] : tensor<f32>
// CHECK-NEXT: graph.normalize(%x, %[[EPSILON]]) axes = [1]

// -----

// Attention, with its scale and its mask.
%q = graph.input id = "q" : tensor<3x9x4xf32>
%k = graph.input id = "k" : tensor<3x17x4xf32>
%v = graph.input id = "v" : tensor<3x17x5xf32>
%mask = graph.input id = "mask" : tensor<3x9x17xf32>
%two = graph.constant value = float32[2.0] shape = [3, 9, 17] : tensor<3x9x17xf32>
%dots = graph.matmul(%q, %k) spec = "hmd,hnd->hmn" : tensor<3x9x17xf32>
%scaled = graph.div(%dots, %two) : tensor<3x9x17xf32>
%scores = graph.add(%mask, %scaled) : tensor<3x9x17xf32>
%weights = graph.softmax(%scores) axis = 2 : tensor<3x9x17xf32>
%y = graph.matmul(%weights, %v) spec = "hmn,hne->hme" : tensor<3x9x5xf32>
graph.output(%y) id = "y"
// CHECK:      graph.attention(%q, %k, %v, %mask) scale = float32[0.5] : tensor<3x9x5xf32>
// CHECK-NEXT: graph.output

// -----

// Weights that are fetched have to exist.
%q = graph.input id = "q" : tensor<9x4xf32>
%k = graph.input id = "k" : tensor<17x4xf32>
%scores = graph.matmul(%q, %k) spec = "md,nd->mn" : tensor<9x17xf32>
%weights = graph.softmax(%scores) axis = 1 : tensor<9x17xf32>
%y = graph.matmul(%weights, %k) spec = "mn,ne->me" : tensor<9x4xf32>
graph.output(%y) id = "y"
graph.output(%weights) id = "weights"
// CHECK-NOT:  graph.attention
// CHECK:      id = "weights"

// -----

// Heads that share their keys and values read them in one place.
%q = graph.input id = "q" : tensor<6x9x4xf32>
%k = graph.input id = "shared" : tensor<2x1x17x4xf32>
%each = graph.broadcast(%k) shape = [2, 3, 17, 4] : tensor<2x3x17x4xf32>
%repeated = graph.reshape(%each) shape = [6, 17, 4] : tensor<6x17x4xf32>
%y = graph.attention(%q, %repeated, %repeated) scale = float32[0.5] : tensor<6x9x4xf32>
graph.output(%y) id = "y"
// CHECK-LABEL: id = "shared"
// CHECK:       %[[Q:.*]] = graph.reshape(%q) shape = [2, 3, 9, 4]
// CHECK-NEXT:  graph.attention(%[[Q]], %each, %each)

// -----

// GroupNorm, as PyTorch exports it. Only the means of the channels are put into groups.
%x = graph.input id = "x" : tensor<2x6x5x7xf32>
%epsilon = graph.constant value = float32[0.001] : tensor<f32>
%rows = graph.reshape(%x) shape = [2, 3, 70] : tensor<2x3x70xf32>
%n = graph.normalize(%rows, %epsilon) axes = [2] : tensor<2x3x70xf32>
%y = graph.reshape(%n) shape = [2, 6, 5, 7] : tensor<2x6x5x7xf32>
graph.output(%y) id = "y"
// CHECK-NOT: tensor<2x3x70xf32>
// CHECK:     graph.reduce(%x) combiner = "add" axes = [2, 3] : tensor<2x6x1x1xf32>
// CHECK:     graph.reduce({{.*}}) combiner = "add" axes = [2] : tensor<2x3x1xf32>
