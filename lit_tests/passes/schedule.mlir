// RUN: benday-opt %s --split-input-file -p 'build-step,fuse,lay-out,schedule{target=avx2 tiles=2}' | filecheck %s
// RUN: benday-opt %s --split-input-file -p 'build-step,fuse,lay-out,schedule{target=avx512}' | filecheck %s --check-prefix WIDE

// Axes that step as one merge, and their size is left open. Little work stays on one tile.
%x = graph.input id = "x" : tensor<2x3x7xf32>
%y = graph.neg(%x) : tensor<2x3x7xf32>
graph.output(%y) id = "y"
// CHECK: !tile.view<f32, [42], [1]>
// CHECK: tile.loop({{.*}}) vector = 0 lanes = 8 open = [0] {
// WIDE:  tile.loop({{.*}}) vector = 0 lanes = 16 open = [0] {

// -----

// Column sums run vectors across the columns, and the tiles share the rows.
%x = graph.input id = "x" : tensor<9000x24xf32>
%y = graph.reduce(%x) combiner = "add" axes = [0] : tensor<1x24xf32>
graph.output(%y) id = "y"
// CHECK: !tile.view<f32, [24, 9000], [1, 24]>
// CHECK: tile.loop({{.*}}) inner = [1] vector = 0 lanes = 24 split = 1 open = [1] parallel

// -----

// The register tile follows the target, and a transposed right operand is packed.
%x = graph.input id = "x" : tensor<300x70xf32>
%w = graph.input id = "w" : tensor<128x70xf32>
%y = graph.matmul(%x, %w) spec = "mk,nk->mn" : tensor<300x128xf32>
graph.output(%y) id = "y"
// CHECK: tile.contract({{.*}}) axes = [0, 1, 1, 1] tile = [6, 16] {{.*}} parts = [1, 2, 1] {{.*}} pack_rhs
// WIDE:  tile.contract({{.*}}) axes = [0, 1, 1, 1] tile = [6, 64] {{.*}} parts = [1, 1, 1] {{.*}} pack_rhs

// -----

// Depth is cut into blocks whose panels fit in L2.
%x = graph.input id = "x" : tensor<30x20000xf32>
%w = graph.input id = "w" : tensor<20000x16xf32>
%y = graph.matmul(%x, %w) spec = "mk,kn->mn" : tensor<30x16xf32>
graph.output(%y) id = "y"
// CHECK: block = [{{[0-9]+}}, 16, {{[1-4]?[0-9][0-9][0-9]}}]
