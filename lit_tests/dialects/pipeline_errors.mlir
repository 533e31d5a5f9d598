// RUN: benday-opt %s --verify-diagnostics --split-input-file | filecheck %s

%m = pipeline.local : memref<2x5xf32>
%x = pipeline.load(%m) : tensor<5xf32>
// CHECK: the memory holds float32[2, 5]

// -----

%m = pipeline.local : memref<2x5xf32>
%x = graph.input id = "x" : tensor<2x5xf32>
%i = pipeline.replica count = 2 : index
pipeline.store(%x, %m, %i)
// CHECK: the memory holds float32[5]

// -----

%m = pipeline.local : memref<2x5xf32>
%i = pipeline.replica count = 2 : index
%x = pipeline.load(%m, %i, %i, %i) : tensor<f32>
// CHECK: there are more indices than axes

// -----

%i = pipeline.replica count = 2 : index
%j = pipeline.index(%i) scales = [1, 2] : index
// CHECK: one scale is needed per operand

// -----

pipeline.repeat over = "batches" count = 3 {
  pipeline.commit
}
// CHECK: the body takes one index

// -----

%m = pipeline.local : memref<2x5xf32>
pipeline.while(%m) {
  pipeline.commit
}
// CHECK: the condition must hold a boolean scalar
