// RUN: benday-opt %s --split-input-file -p append-in-place | filecheck %s

// Keys and values grow together, so they share their room.
builtin.module attributes {sizes = #graph.assumptions<symbol p example 7 typical 256>} {
  %past_k = pipeline.stream id = "past_k" : memref<3x?xf32, #graph.ints<[p]>>
  %past_v = pipeline.stream id = "past_v" : memref<3x?xf32, #graph.ints<[p]>>
  %token = pipeline.stream id = "token" : memref<3x2xf32>
  %keys = pipeline.anchor id = "k" : memref<3x?xf32, #graph.ints<[p + 2]>>
  %values = pipeline.anchor id = "v" : memref<3x?xf32, #graph.ints<[p + 2]>>
  %new = pipeline.load(%token) : tensor<3x2xf32>
  %k = pipeline.load(%past_k) : tensor<3x?xf32, #graph.ints<[p]>>
  %v = pipeline.load(%past_v) : tensor<3x?xf32, #graph.ints<[p]>>
  %all_k = graph.concat(%k, %new) axis = 1 : tensor<3x?xf32, #graph.ints<[p + 2]>>
  %all_v = graph.concat(%v, %new) axis = 1 : tensor<3x?xf32, #graph.ints<[p + 2]>>
  pipeline.store(%all_k, %keys)
  pipeline.store(%all_v, %values)
}
// CHECK: pipeline.anchor extends = "past_k" axis = 1 room = _room0 kept = _kept0 id = "k"
// CHECK: pipeline.anchor extends = "past_v" axis = 1 room = _room0 kept = _kept0 id = "v"

// -----

// Rows that go in front would move the old ones.
builtin.module attributes {sizes = #graph.assumptions<symbol p example 7 typical 256>} {
  %past = pipeline.stream id = "past" : memref<3x?xf32, #graph.ints<[p]>>
  %token = pipeline.stream id = "token" : memref<3x2xf32>
  %present = pipeline.anchor id = "reversed" : memref<3x?xf32, #graph.ints<[p + 2]>>
  %new = pipeline.load(%token) : tensor<3x2xf32>
  %old = pipeline.load(%past) : tensor<3x?xf32, #graph.ints<[p]>>
  %all = graph.concat(%new, %old) axis = 1 : tensor<3x?xf32, #graph.ints<[p + 2]>>
  pipeline.store(%all, %present)
}
// CHECK: pipeline.anchor id = "reversed" : memref
