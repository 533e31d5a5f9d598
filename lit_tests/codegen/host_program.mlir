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

// With a free number of rows, the step loads it from the call's table and passes it to each kernel.
// RUN: python %S/dense.py %t.free.onnx rows
// RUN: benday compile %t.free.onnx --emit-ir llvm --target avx2 | filecheck %s --check-prefix FREE
// FREE:      define void @"step"
// FREE:        %[[ROWS:.*]] = load i64
// FREE-NEXT:   call void @"contract_{{.*}}, i64 %[[ROWS]],
// FREE:        %[[AGAIN:.*]] = load i64
// FREE-NEXT:   call void @"loop_{{.*}}, i64 %[[AGAIN]])
