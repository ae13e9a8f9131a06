// RUN: texpr-opt %s --texpr-unify-spellings | FileCheck %s

// CHECK-NOT: texpr.view
// CHECK: %[[COUNT:.*]] = texpr.elemwise cdiv
// CHECK: texpr.bind %arg0[%[[COUNT]]]
func.func @f(%x: memref<8xf32>, %n: index, %v: f32) {
  %w = texpr.view %x[0 for 8] : memref<8xf32> -> memref<8xf32>
  %c4 = arith.constant 4 : index
  %count = texpr.elemwise tiles %n, %c4 : index
  texpr.bind %w[%count] = %v : f32 into memref<8xf32>
  return
}
