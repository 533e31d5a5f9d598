// RUN: python %S/dense.py %t.onnx
// RUN: benday compile %t.onnx --emit-ir asm --target skylake-avx512 | filecheck %s --check-prefix AVX512
// RUN: benday compile %t.onnx --emit-ir asm --target haswell | filecheck %s --check-prefix AVX2
// RUN: benday compile %t.onnx --emit-ir asm --target neoverse-n1 | filecheck %s --check-prefix NEON
// RUN: benday compile %t.onnx --emit-ir asm --target x86-64 | filecheck %s --check-prefix SSE2

// The micro-kernel's loop is one vector FMA for each register of its tile, and touches no stack.
// With as few registers as AVX2 has, it takes four steps at a time.

// AVX512:          {{^_?}}micro_{{[0-9a-f]+}}:
// AVX512:          .LBB[[LOOP:[0-9_]+]]:
// AVX512-NOT:      %rsp
// AVX512-COUNT-24: vfmadd231ps{{.*}}%zmm
// AVX512-NOT:      vfmadd
// AVX512-NOT:      %rsp
// AVX512:          .LBB[[LOOP]]

// AVX2:            {{^_?}}micro_{{[0-9a-f]+}}:
// AVX2:            .LBB[[LOOP:[0-9_]+]]:
// AVX2-NOT:        %rsp
// AVX2-COUNT-48:   vfmadd231ps{{.*}}%ymm
// AVX2-NOT:        vfmadd
// AVX2-NOT:        %rsp
// AVX2:            .LBB[[LOOP]]

// NEON:            {{^_?}}micro_{{[0-9a-f]+}}:
// NEON:            .LBB[[LOOP:[0-9_]+]]:
// NEON-NOT:        [sp
// NEON-COUNT-24:   fmla{{.*}}.4s
// NEON-NOT:        fmla
// NEON-NOT:        [sp
// NEON:            .LBB[[LOOP]]

// SSE2:            {{^_?}}micro_{{[0-9a-f]+}}:
// SSE2:            mulps
// SSE2:            addps
