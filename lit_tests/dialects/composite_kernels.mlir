// RUN: benday-opt %s | benday-opt | filecheck %s --check-prefix GRAPH
// RUN: benday-opt %s -p build-step,winograd | benday-opt | filecheck %s --check-prefix PIPELINE
// RUN: benday-opt %s -p build-step,winograd,fuse,lay-out,schedule | benday-opt --print-op-generic | benday-opt | filecheck %s --check-prefix TILE

%q = graph.input id = "q" : tensor<3x9x4xf32>
%k = graph.input id = "k" : tensor<3x17x4xf32>
%y = graph.attention(%q, %k, %k) scale = float32[0.5] guarded : tensor<3x9x4xf32>
%dq, %dk, %dv = graph.attention_gradient(%y, %q, %k, %k) scale = float32[0.5] : tensor<3x9x4xf32>, tensor<3x17x4xf32>, tensor<3x17x4xf32>
graph.output(%dk) id = "dk"
// GRAPH: graph.attention(%q, %k, %k) scale = float32[0.5] guarded : tensor<3x9x4xf32>
// GRAPH: graph.attention_gradient(%y, %q, %k, %k) scale = float32[0.5] :
// TILE:  tile.attention({{.*}}) scale = float32[0.5] guarded schedule = <lanes = 8, rows = 6, score_columns = 16,
// TILE:  tile.attention({{.*}}) scale = float32[0.5] backward schedule = <{{.*}} query_block = 12,

%x = graph.input id = "x" : tensor<1x55x54x1x40xf32>
%w = graph.input id = "w" : tensor<3x3x1x40x32xf32>
%z = graph.convolution(%x, %w) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<1x55x54x1x32xf32>
graph.output(%z) id = "z"
// PIPELINE: pipeline.winograd({{.*}}) side = 4 : tensor<1x55x54x32xf32>
// TILE:     tile.winograd({{.*}}) side = 4 schedule = <lanes = 8, rows = 6,

%images = graph.input id = "images" : tensor<40x55x54x1x3xf32>
%dz = graph.input id = "dz" : tensor<55x54x1x3x32xf32>
%dw = graph.convolution(%images, %dz) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<40x3x3x1x32xf32>
graph.output(%dw) id = "dw"
// PIPELINE: pipeline.winograd_gradient({{.*}}) side = 4 : tensor<1x2x36x42x16xf32>
// TILE:     tile.winograd_gradient({{.*}}) side = 4 schedule = <lanes = 8, rows = 6,
