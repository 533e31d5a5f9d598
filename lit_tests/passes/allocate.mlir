// RUN: benday-opt %s --split-input-file -p allocate | filecheck %s

// The third buffer takes the place of the first, which is dead by then.
%a = tile.alloc : memref<20xf32>
%b = tile.alloc : memref<20xf32>
%c = tile.alloc : memref<20xf32>
pipeline.host_call(%a, %b) function = "f" argument = ""
pipeline.host_call(%b, %c) function = "f" argument = ""
// CHECK:      tile.arena size = 256
// CHECK-NEXT: %a = tile.alloc offset = 128
// CHECK-NEXT: %b = tile.alloc offset = 0
// CHECK-NEXT: %c = tile.alloc offset = 128

// -----

// What a loop uses from outside lives through all of it.
%outer = tile.alloc : memref<16xf32>
pipeline.repeat over = "steps" count = 3 {
^bb0(%i: index):
  pipeline.host_call(%outer) function = "f" argument = ""
  %inner = tile.alloc : memref<16xf32>
  pipeline.host_call(%inner) function = "f" argument = ""
}
// CHECK:      %outer = tile.alloc offset = 0
// CHECK:      %inner = tile.alloc offset = 64

// -----

// Replicas run at once, so each has a frame.
pipeline.replicate count = 3 {
^bb0(%r: index):
  %own = tile.alloc : memref<32xf32>
  pipeline.host_call(%own) function = "f" argument = ""
}
// CHECK:      tile.arena size = 384
// CHECK-NEXT: pipeline.replicate count = 3 frame = 128
