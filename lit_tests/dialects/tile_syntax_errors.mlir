// RUN: benday-opt %s --parsing-diagnostics --split-input-file | filecheck %s

tile.loop schedule = <lanes = 8, width = 3>
// CHECK: expected one of vector_axis, split_axis, dynamic_axes,

// -----

tile.loop schedule = <lanes = 8, lanes = 4>
// CHECK: expected one of vector_axis,

// -----

tile.contract schedule = <lanes = 8, rows = 6, columns = 16>
// CHECK: tile.contract_schedule needs row_block, column_block, depth_block
