// RUN: texpr-opt %s --texpr-mark-unproved | FileCheck %s

// CHECK: texpr.bind %arg0[%{{[a-z0-9]*}}]
// CHECK: texpr.bind %arg0[%{{.*}} unchecked]
func.func @f(%x: memref<8xf32>, %n: index, %v: f32) {
  texpr.seq %k in 0 to 8 {
    texpr.bind %x[%k] = %v : f32 into memref<8xf32>
    %product = texpr.elemwise mul %k, %n : index
    texpr.bind %x[%product] = %v : f32 into memref<8xf32>
  }
  return
}
