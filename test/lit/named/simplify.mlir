// RUN: texpr-opt %s --texpr-simplify-named | FileCheck %s

// CHECK-LABEL: func.func @transposes_cancel
// CHECK-NEXT: return %arg0
func.func @transposes_cancel(%a: tensor<3x?x8xf32>) -> tensor<3x?x8xf32> {
  %t = texpr.transpose ins(%a : tensor<3x?x8xf32>) -> tensor<3x8x?xf32>
  %u = texpr.transpose ins(%t : tensor<3x8x?xf32>) -> tensor<3x?x8xf32>
  return %u : tensor<3x?x8xf32>
}

// CHECK-LABEL: func.func @a_transpose_that_rounds_stays
// CHECK-NEXT: texpr.transpose
// CHECK-NEXT: texpr.matmul ins
func.func @a_transpose_that_rounds_stays(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %t = texpr.transpose ins(%a : tensor<8x8xf32>) -> tensor<8x8xbf16>
  %c = texpr.matmul ins(%t, %a : tensor<8x8xbf16>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %c : tensor<8x8xf32>
}

// CHECK-LABEL: func.func @reassociates
// CHECK-NEXT: %[[T:.*]] = texpr.matmul ins(%arg1, %arg0 : {{.*}}) -> tensor<2x2xf32>
// CHECK-NEXT: texpr.matmul ins(%arg0, %[[T]] :
func.func @reassociates(%a: tensor<64x2xf32>, %b: tensor<2x64xf32>) -> tensor<64x2xf32> {
  %t = texpr.matmul ins(%a, %b : tensor<64x2xf32>, tensor<2x64xf32>) -> tensor<64x64xf32>
  %c = texpr.matmul ins(%t, %a : tensor<64x64xf32>, tensor<64x2xf32>) -> tensor<64x2xf32>
  return %c : tensor<64x2xf32>
}

// CHECK-LABEL: func.func @a_scaling_that_quantises_stays
// CHECK-NEXT: texpr.scale ins(%arg0,
// CHECK-NEXT: texpr.matvec
func.func @a_scaling_that_quantises_stays(%a: tensor<8x8xf32>, %v: tensor<8xf32>, %s: f32) -> tensor<8xf32> {
  %q = texpr.scale ins(%a, %s : tensor<8x8xf32>, f32) -> tensor<8x8xf8E4M3FN>
  %y = texpr.matvec ins(%q, %v : tensor<8x8xf8E4M3FN>, tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func.func @a_scaling_leaves_a_narrow_operand
// CHECK-NEXT: %[[Y:.*]] = texpr.matvec ins(%arg0, %arg1 : {{.*}}) -> tensor<8xf32>
// CHECK-NEXT: texpr.scale ins(%[[Y]], %arg2 : {{.*}}) -> tensor<8xbf16>
func.func @a_scaling_leaves_a_narrow_operand(%a: tensor<8x8xbf16>, %v: tensor<8xbf16>, %s: f32) -> tensor<8xbf16> {
  %q = texpr.scale ins(%a, %s : tensor<8x8xbf16>, f32) -> tensor<8x8xbf16>
  %y = texpr.matvec ins(%q, %v : tensor<8x8xbf16>, tensor<8xbf16>) -> tensor<8xbf16>
  return %y : tensor<8xbf16>
}
