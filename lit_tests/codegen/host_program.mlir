// RUN: python %S/dense.py %t.onnx
// RUN: benday compile %t.onnx --emit-ir llvm --target avx2 | filecheck %s

// The step calls its kernels, and exp is inline vector code rather than a library call.
// CHECK:      define void @"step"
// CHECK:        call void @"contract_
// CHECK:        call void @"loop_
// CHECK:      define void @"loop_
// CHECK-NOT:    expf
// CHECK:        call <{{[0-9]+}} x float> @"llvm.fmuladd
// CHECK-NOT:    expf
