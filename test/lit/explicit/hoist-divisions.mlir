// RUN: texpr-opt %s --texpr-hoist-divisions | FileCheck %s

// CHECK: texpr.elemwise div
// CHECK-NEXT: texpr.seq
// CHECK-NEXT: texpr.elemwise rem
func.func @f(%a: memref<8x8xf32>, %n: index, %x: f32) {
  texpr.par grid (%b) in (%n) threads 32 {
    texpr.seq %k in 0 to %n {
      %row = texpr.elemwise div %b, %n : index
      %column = texpr.elemwise rem %k, %n : index
      texpr.bind %a[%row, %column] = %x : f32 into memref<8x8xf32>
    }
  }
  return
}
