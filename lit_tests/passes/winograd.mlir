// RUN: benday-opt %s --split-input-file -p 'build-step,winograd{target=avx2 tiles=4}' | filecheck %s
// RUN: benday-opt %s --split-input-file -p 'build-step,winograd{target=avx2 tiles=31}' | filecheck %s --check-prefix ODD

// A large map is padded to whole 4x4 tiles, and the filters become 36 matrices in panels.
%x = graph.input id = "x" : tensor<1x55x54x1x40xf32>
%w = graph.weight id = "w" : tensor<3x3x1x40x32xf32>
%y = graph.convolution(%x, %w) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<1x55x54x1x32xf32>
graph.output(%y) id = "y"
// CHECK: graph.pad(%x, {{.*}}) before = [0, 1, 1, 0, 0] after = [0, 2, 3, 0, 0]
// CHECK: spec = "tk,kco->tco" : tensor<36x40x32xf32>
// CHECK: graph.transpose{{.*}} : tensor<2x36x40x16xf32>
// CHECK: pipeline.winograd({{.*}}) side = 4 : tensor<1x55x54x32xf32>

// -----

// With few pixels, larger tiles would spend longer fetching filters than they save.
%x = graph.input id = "x" : tensor<1x14x14x1x256xf32>
%w = graph.weight id = "w" : tensor<3x3x1x256x256xf32>
%y = graph.convolution(%x, %w) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<1x14x14x1x256xf32>
graph.output(%y) id = "y"
// CHECK: pipeline.winograd({{.*}}) side = 2

// -----

// A small convolution keeps the direct form's rounding.
%x = graph.input id = "x" : tensor<1x12x12x1x16xf32>
%w = graph.weight id = "w" : tensor<3x3x1x16x16xf32>
%y = graph.convolution(%x, %w) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<1x12x12x1x16xf32>
graph.output(%y) id = "y"
// CHECK: graph.windows
// CHECK: graph.matmul

// -----

// So does one whose filters change, and would take longer to transform than they save.
%x = graph.input id = "x" : tensor<1x7x7x1x256xf32>
%w = graph.input id = "w" : tensor<3x3x1x256x256xf32>
%y = graph.convolution(%x, %w) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<1x7x7x1x256xf32>
graph.output(%y) id = "y"
// CHECK: graph.windows
// CHECK: graph.matmul

// -----

// A filter's gradient. Four tiles share its two panels, so they make two partial sums.
%x = graph.input id = "x" : tensor<40x55x54x1x3xf32>
%dy = graph.input id = "dy" : tensor<55x54x1x3x32xf32>
%dw = graph.convolution(%x, %dy) strides = [1, 1] dilations = [1, 1] spread = [1, 1] before = [1, 1] after = [1, 1] : tensor<40x3x3x1x32xf32>
graph.output(%dw) id = "dw"
// CHECK: pipeline.winograd_gradient({{.*}}) side = 4 : tensor<2x2x36x42x16xf32>
// CHECK: spec = "rtk,rptcw->ckpw" : tensor<40x9x2x16xf32>
// Of 31 tiles one is left out, so that the others can share the panels too.
// ODD: pipeline.winograd_gradient({{.*}}) side = 4 : tensor<15x2x36x42x16xf32>
