// RUN: benday-opt %s -p 'place-stages{stages=2}' | filecheck %s --check-prefix=COST
// RUN: benday-opt %s -p 'place-stages{annotated=true}' | filecheck %s --check-prefix=MARKS
// RUN: benday-opt %s -p place-stages | filecheck %s --check-prefix=NONE

%x = graph.input id = "x" : tensor<2x90xf32>
%w0 = graph.weight id = "w0" : tensor<90x30xf32>
%w1 = graph.weight id = "w1" : tensor<30x30xf32>
%a = graph.matmul(%x, %w0) spec = "mk,kn->mn" attributes {node = "a", stage = #builtin.int<0>, device = #builtin.int<0>} : tensor<2x30xf32>
%b = graph.matmul(%a, %w1) spec = "mk,kn->mn" attributes {node = "b", stage = #builtin.int<1>, device = #builtin.int<0>} : tensor<2x30xf32>
%c = graph.matmul(%b, %w1) spec = "mk,kn->mn" attributes {node = "c", stage = #builtin.int<2>, device = #builtin.int<1>} : tensor<2x30xf32>
%d = graph.matmul(%c, %w1) spec = "mk,kn->mn" attributes {node = "d"} : tensor<2x30xf32>

// The first product is as much work as the other three.
// COST:      %a = graph.matmul{{.*}}stage = #builtin.int<0>, device = #builtin.int<0>
// COST-NEXT: %b = graph.matmul{{.*}}stage = #builtin.int<1>, device = #builtin.int<1>
// COST-NEXT: %c = graph.matmul{{.*}}stage = #builtin.int<1>, device = #builtin.int<1>
// COST-NEXT: %d = graph.matmul{{.*}}stage = #builtin.int<1>, device = #builtin.int<1>

// Neighbouring stages on one device merge, and an op without marks follows its operands.
// MARKS:      %a = graph.matmul{{.*}}stage = #builtin.int<0>, device = #builtin.int<0>
// MARKS-NEXT: %b = graph.matmul{{.*}}stage = #builtin.int<0>, device = #builtin.int<0>
// MARKS-NEXT: %c = graph.matmul{{.*}}stage = #builtin.int<1>, device = #builtin.int<1>
// MARKS-NEXT: %d = graph.matmul{{.*}}stage = #builtin.int<1>, device = #builtin.int<1>

// Otherwise marks are dropped.
// NONE:     %w1 = graph.weight
// NONE-NOT: stage =
