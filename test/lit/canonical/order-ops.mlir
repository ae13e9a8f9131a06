// RUN: texpr-opt %s --texpr-order-ops | FileCheck %s

// CHECK: texpr.elemwise add
// CHECK-NEXT: texpr.bind
// CHECK-NEXT: texpr.elemwise mul
// CHECK-NEXT: texpr.bind
func.func @f(%x: memref<8xf32>, %i: index, %v: f32) {
  %b = texpr.elemwise mul %i, %i : index
  %a = texpr.elemwise add %i, %i : index
  texpr.bind %x[%a] = %v : f32 into memref<8xf32>
  texpr.bind %x[%b] = %v : f32 into memref<8xf32>
  return
}
