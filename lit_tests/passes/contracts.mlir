// A pass that is run out of order says which op is in its way, and where that op belongs.
// RUN: not benday-opt %s -p recompute 2>&1 | filecheck %s --check-prefix EARLY
// RUN: not benday-opt %s -p differentiate,build-step 2>&1 | filecheck %s --check-prefix SKIPPED
// RUN: not benday-opt %s -p differentiate,decompose,build-step,differentiate 2>&1 | filecheck %s --check-prefix LATE
// RUN: not benday-opt %s -p differentiate,decompose,build-step,lay-out 2>&1 | filecheck %s --check-prefix UNFUSED
// RUN: not benday-opt %s -p differentiate,decompose,build-step,fuse,fuse 2>&1 | filecheck %s --check-prefix TWICE
// RUN: not benday-opt %s -p differentiate,decompose,build-step,fuse,lay-out,schedule,allocate,schedule 2>&1 | filecheck %s --check-prefix ALLOCATED

%x = graph.input id = "x" : tensor<2x5xf32>
%y = graph.softmax(%x) axis = 1 : tensor<2x5xf32>
%dx = graph.gradient(%y, %x, %x) : tensor<2x5xf32>
graph.output(%dx) id = "dx"

// EARLY:     error: recompute does not accept graph.gradient, which exists only before differentiate
// SKIPPED:   error: build-step does not accept graph.softmax, which exists only before decompose
// LATE:      error: differentiate does not accept pipeline.anchor, which exists only after build-step
// UNFUSED:   error: lay-out does not accept graph.reduce, which exists only before fuse
// TWICE:     error: fuse does not accept tile.fused, which exists only after fuse and before lay-out
// ALLOCATED: error: schedule does not accept tile.arena, which exists only after allocate
