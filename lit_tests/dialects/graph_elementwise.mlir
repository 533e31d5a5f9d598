// Each elementwise op reads back from both of its forms.
// RUN: benday-opt %s | filecheck %s
// RUN: benday-opt %s --print-op-generic | benday-opt | filecheck %s

%x = graph.input id = "x" : tensor<3xf32>
%i = graph.input id = "i" : tensor<3xi32>
// CHECK:      %x = graph.input id = "x" : tensor<3xf32>
// CHECK-NEXT: %i = graph.input id = "i" : tensor<3xi32>

%y_exp = graph.exp(%x) : tensor<3xf32>
%y_expm1 = graph.expm1(%x) : tensor<3xf32>
%y_log = graph.log(%x) : tensor<3xf32>
%y_log1p = graph.log1p(%x) : tensor<3xf32>
%y_sqrt = graph.sqrt(%x) : tensor<3xf32>
%y_tanh = graph.tanh(%x) : tensor<3xf32>
%y_erf = graph.erf(%x) : tensor<3xf32>
%y_sigmoid = graph.sigmoid(%x) : tensor<3xf32>
%y_floor = graph.floor(%x) : tensor<3xf32>
%y_ceil = graph.ceil(%x) : tensor<3xf32>
%y_round = graph.round(%x) : tensor<3xf32>
%y_sin = graph.sin(%x) : tensor<3xf32>
// CHECK-NEXT: %y_exp = graph.exp(%x) : tensor<3xf32>
// CHECK-NEXT: %y_expm1 = graph.expm1(%x) : tensor<3xf32>
// CHECK-NEXT: %y_log = graph.log(%x) : tensor<3xf32>
// CHECK-NEXT: %y_log1p = graph.log1p(%x) : tensor<3xf32>
// CHECK-NEXT: %y_sqrt = graph.sqrt(%x) : tensor<3xf32>
// CHECK-NEXT: %y_tanh = graph.tanh(%x) : tensor<3xf32>
// CHECK-NEXT: %y_erf = graph.erf(%x) : tensor<3xf32>
// CHECK-NEXT: %y_sigmoid = graph.sigmoid(%x) : tensor<3xf32>
// CHECK-NEXT: %y_floor = graph.floor(%x) : tensor<3xf32>
// CHECK-NEXT: %y_ceil = graph.ceil(%x) : tensor<3xf32>
// CHECK-NEXT: %y_round = graph.round(%x) : tensor<3xf32>
// CHECK-NEXT: %y_sin = graph.sin(%x) : tensor<3xf32>

%y_cos = graph.cos(%x) : tensor<3xf32>
%y_tan = graph.tan(%x) : tensor<3xf32>
%y_asin = graph.asin(%x) : tensor<3xf32>
%y_acos = graph.acos(%x) : tensor<3xf32>
%y_atan = graph.atan(%x) : tensor<3xf32>
%y_sinh = graph.sinh(%x) : tensor<3xf32>
%y_cosh = graph.cosh(%x) : tensor<3xf32>
%y_asinh = graph.asinh(%x) : tensor<3xf32>
%y_acosh = graph.acosh(%x) : tensor<3xf32>
%y_atanh = graph.atanh(%x) : tensor<3xf32>
%y_pow = graph.pow(%x, %x) : tensor<3xf32>
%y_atan2 = graph.atan2(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_cos = graph.cos(%x) : tensor<3xf32>
// CHECK-NEXT: %y_tan = graph.tan(%x) : tensor<3xf32>
// CHECK-NEXT: %y_asin = graph.asin(%x) : tensor<3xf32>
// CHECK-NEXT: %y_acos = graph.acos(%x) : tensor<3xf32>
// CHECK-NEXT: %y_atan = graph.atan(%x) : tensor<3xf32>
// CHECK-NEXT: %y_sinh = graph.sinh(%x) : tensor<3xf32>
// CHECK-NEXT: %y_cosh = graph.cosh(%x) : tensor<3xf32>
// CHECK-NEXT: %y_asinh = graph.asinh(%x) : tensor<3xf32>
// CHECK-NEXT: %y_acosh = graph.acosh(%x) : tensor<3xf32>
// CHECK-NEXT: %y_atanh = graph.atanh(%x) : tensor<3xf32>
// CHECK-NEXT: %y_pow = graph.pow(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_atan2 = graph.atan2(%x, %x) : tensor<3xf32>

%y_neg = graph.neg(%x) : tensor<3xf32>
%y_abs = graph.abs(%x) : tensor<3xf32>
%y_relu = graph.relu(%x) : tensor<3xf32>
%y_add = graph.add(%x, %x) : tensor<3xf32>
%y_sub = graph.sub(%x, %x) : tensor<3xf32>
%y_mul = graph.mul(%x, %x) : tensor<3xf32>
%y_div = graph.div(%x, %x) : tensor<3xf32>
%y_rem = graph.rem(%x, %x) : tensor<3xf32>
%y_max = graph.max(%x, %x) : tensor<3xf32>
%y_min = graph.min(%x, %x) : tensor<3xf32>
%y_not = graph.not(%i) : tensor<3xi32>
%y_and = graph.and(%i, %i) : tensor<3xi32>
// CHECK-NEXT: %y_neg = graph.neg(%x) : tensor<3xf32>
// CHECK-NEXT: %y_abs = graph.abs(%x) : tensor<3xf32>
// CHECK-NEXT: %y_relu = graph.relu(%x) : tensor<3xf32>
// CHECK-NEXT: %y_add = graph.add(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_sub = graph.sub(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_mul = graph.mul(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_div = graph.div(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_rem = graph.rem(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_max = graph.max(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_min = graph.min(%x, %x) : tensor<3xf32>
// CHECK-NEXT: %y_not = graph.not(%i) : tensor<3xi32>
// CHECK-NEXT: %y_and = graph.and(%i, %i) : tensor<3xi32>

%y_or = graph.or(%i, %i) : tensor<3xi32>
%y_xor = graph.xor(%i, %i) : tensor<3xi32>
%y_shl = graph.shl(%i, %i) : tensor<3xi32>
%y_shr = graph.shr(%i, %i) : tensor<3xi32>
%y_eq = graph.eq(%x, %x) : tensor<3xi1>
%y_ne = graph.ne(%x, %x) : tensor<3xi1>
%y_lt = graph.lt(%x, %x) : tensor<3xi1>
%y_le = graph.le(%x, %x) : tensor<3xi1>
// CHECK-NEXT: %y_or = graph.or(%i, %i) : tensor<3xi32>
// CHECK-NEXT: %y_xor = graph.xor(%i, %i) : tensor<3xi32>
// CHECK-NEXT: %y_shl = graph.shl(%i, %i) : tensor<3xi32>
// CHECK-NEXT: %y_shr = graph.shr(%i, %i) : tensor<3xi32>
// CHECK-NEXT: %y_eq = graph.eq(%x, %x) : tensor<3xi1>
// CHECK-NEXT: %y_ne = graph.ne(%x, %x) : tensor<3xi1>
// CHECK-NEXT: %y_lt = graph.lt(%x, %x) : tensor<3xi1>
// CHECK-NEXT: %y_le = graph.le(%x, %x) : tensor<3xi1>

%chosen = graph.select(%y_lt, %x, %y_neg) : tensor<3xf32>
%half = graph.cast(%x) to = "bfloat16" : tensor<3xbf16>
%bits = graph.bitcast(%x) to = "uint32" : tensor<3xui32>
// CHECK-NEXT: %chosen = graph.select(%y_lt, %x, %y_neg) : tensor<3xf32>
// CHECK-NEXT: %half = graph.cast(%x) to = "bfloat16" : tensor<3xbf16>
// CHECK-NEXT: %bits = graph.bitcast(%x) to = "uint32" : tensor<3xui32>
