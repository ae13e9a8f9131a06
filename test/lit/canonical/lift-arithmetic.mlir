// RUN: texpr-opt %s --texpr-lift-arithmetic | FileCheck %s
// CHECK: texpr.elemwise add
// CHECK-NEXT: scf.if
// CHECK: texpr.view
// CHECK-NEXT: texpr.elemwise mul
func.func @f(%x: memref<64xf32>, %c: i1) {
  texpr.par (%i) in (8) {
    scf.if %c {
      %zero = arith.constant 0.0 : f32
      texpr.bind %x[%i] = %zero : f32 into memref<64xf32>
    }
    %old = texpr.view %x[%i] : memref<64xf32> -> f32
    %square = texpr.elemwise mul %old, %old : f32
    %twice = texpr.elemwise add %i, %i : index
    texpr.bind %x[%twice] = %square : f32 into memref<64xf32>
  }
  return
}
