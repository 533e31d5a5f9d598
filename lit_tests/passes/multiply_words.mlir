// RUN: benday-opt %s --split-input-file -p 'build-step,multiply-words{target=avx512_bf16}' | filecheck %s --check-prefix X86
// RUN: benday-opt %s --split-input-file -p 'build-step,multiply-words{target=neon_dot}' | filecheck %s --check-prefix ARM
// RUN: benday-opt %s --split-input-file -p 'build-step,multiply-words{target=avx2}' | filecheck %s --check-prefix AVX2

// The zero point becomes a sum over the weights, and the depth is filled up to whole words.
%x = graph.input id = "x" : tensor<2x7xui8>
%w = graph.weight id = "w" : tensor<7x3xi8>
%zero = graph.constant value = int32[9] shape = [2, 7] : tensor<2x7xi32>
%xi = graph.cast(%x) to = "int32" : tensor<2x7xi32>
%a = graph.sub(%xi, %zero) : tensor<2x7xi32>
%b = graph.cast(%w) to = "int32" : tensor<7x3xi32>
%y = graph.matmul(%a, %b) spec = "mk,kn->mn" : tensor<2x3xi32>
graph.output(%y) id = "y"
// X86:      graph.reduce({{.*}}) combiner = "add" axes = [0] : tensor<1x3xi32>
// X86:      graph.pad({{.*}} : tensor<2x8xui8>
// X86-NEXT: %[[A:.*]] = graph.words({{.*}}) axis = 1 count = 4 : tensor<2x2xui32>
// X86:      %[[B:.*]] = graph.words({{.*}}) axis = 0 count = 4 : tensor<2x3xui32>
// X86-NEXT: %[[Y:.*]] = graph.matmul(%[[A]], %[[B]]) spec = "mk,kn->mn" factors = <uint8, int8> : tensor<2x3xi32>
// X86:      graph.sub(%[[Y]],

// Arm multiplies only signed codes.
// ARM:      graph.cast({{.*}}) to = "int8" : tensor<2x7xi8>
// ARM:      factors = <int8, int8>

// 16 bits hold the codes less their zero point, so nothing is left to subtract.
// AVX2-NOT:  graph.reduce
// AVX2:      %[[Y:.*]] = graph.matmul({{.*}} factors = <int16, int16>
// AVX2-NEXT: pipeline.store(%[[Y]],

// -----

// Words are made of a convolution's channels, before its windows are taken.
%x = graph.input id = "x" : tensor<1x9x1x6xbf16>
%w = graph.weight id = "w" : tensor<3x1x6x5xbf16>
%a = graph.cast(%x) to = "float32" : tensor<1x9x1x6xf32>
%b = graph.cast(%w) to = "float32" : tensor<3x1x6x5xf32>
%y = graph.convolution(%a, %b) strides = [1] dilations = [1] spread = [1] before = [1] after = [1] partials = "float" : tensor<1x9x1x5xf32>
graph.output(%y) id = "y"
// X86:      %[[WORDS:.*]] = graph.words({{.*}}) axis = 3 count = 2 : tensor<1x11x1x3xui32>
// X86-NEXT: graph.windows(%[[WORDS]])
// X86:      factors = <bfloat16, bfloat16>

// Without an instruction for them, the rounded operands are multiplied as float32.
// AVX2-NOT: graph.words
// AVX2:     graph.matmul({{.*}} partials = "float" : tensor<1x9x1x5xf32>
