// RUN: texpr-opt %s --texpr-named-to-loops | FileCheck %s

// CHECK-LABEL: func.func @product
// CHECK: texpr.par (%i, %j) in (4, 2) {
// CHECK-NEXT: arith.constant 0.0{{.*}} : f32
// CHECK-NEXT: %[[SUM:.*]] = texpr.let : memref<f32>
// CHECK: texpr.seq %k in 0 to 8 {
// CHECK-NEXT: texpr.view %arg0[%i, %k]
// CHECK-NEXT: texpr.view %arg1[%k, %j]
// CHECK: texpr.bind %[[SUM]][] add
// CHECK: texpr.elemwise cast %{{.*}} : f32 -> bf16
// CHECK-NEXT: texpr.bind %arg2[%i, %j] =
func.func @product(%a: memref<4x8xbf16>, %b: memref<8x2xbf16>, %c: memref<4x2xbf16>) {
  texpr.matmul ins(%a, %b : memref<4x8xbf16>, memref<8x2xbf16>) outs(%c : memref<4x2xbf16>)
  return
}

// CHECK-LABEL: func.func @requires_what_the_verifier_cannot_see
// CHECK: texpr.require %{{.*}}, "N0 == 8"
func.func @requires_what_the_verifier_cannot_see(%a: tensor<?xf32>, %b: memref<8xf32>) -> tensor<f32> {
  %c = texpr.dot ins(%a, %b : tensor<?xf32>, memref<8xf32>) -> tensor<f32>
  return %c : tensor<f32>
}

// CHECK-LABEL: func.func private @a_declaration_is_left_alone(tensor<4xf32>)
func.func private @a_declaration_is_left_alone(tensor<4xf32>)
