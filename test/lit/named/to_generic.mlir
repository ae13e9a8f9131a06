// RUN: texpr-opt %s --texpr-named-to-generic --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @accumulates_in_f32_and_rounds_once
// CHECK: %[[ZERO:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<4x2xf32>)
// CHECK: %[[SUM:.*]] = linalg.generic
// CHECK-SAME: (d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>
// CHECK-SAME: ["parallel", "parallel", "reduction"]
// CHECK-SAME: outs(%[[ZERO]] :
// CHECK: linalg.generic {{.*}} ins(%[[SUM]] :
// CHECK: texpr.elemwise cast %{{.*}} : f32 -> bf16
func.func @accumulates_in_f32_and_rounds_once(%a: tensor<4x8xbf16>, %b: tensor<8x2xbf16>) -> tensor<4x2xbf16> {
  %c = texpr.matmul ins(%a, %b : tensor<4x8xbf16>, tensor<8x2xbf16>) -> tensor<4x2xbf16>
  return %c : tensor<4x2xbf16>
}

// CHECK-LABEL: func.func @a_window_needs_an_operand
// CHECK: %[[WINDOW:.*]] = texpr.let : memref<2x2xi8>
// CHECK: -> (d0 * 2 + d2, d1 * 2 + d3)>
// CHECK-SAME: ins(%arg0, %[[WINDOW]] :
func.func @a_window_needs_an_operand(%x: memref<4x6xf32>, %y: memref<2x3xf32>) {
  texpr.max_pool2d ins(%x : memref<4x6xf32>) outs(%y : memref<2x3xf32>)
  return
}
