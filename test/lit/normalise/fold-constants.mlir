// RUN: texpr-opt %s --texpr-fold-constants | FileCheck %s

// CHECK: %t = texpr.let : memref<66xf32>
// CHECK: texpr.par (%i) in (66) {
// CHECK-NEXT: texpr.bind %t[%i] = %arg1 : f32 into memref<66xf32>
func.func @f(%N: index, %x: f32) {
  %c66 = arith.constant 66 : index
  %end = texpr.elemwise add %N, %c66 : index
  %n = texpr.elemwise sub %end, %N : index
  %t = texpr.let (%n) : memref<?xf32>
  texpr.par (%i) in (%n) { texpr.bind %t[%i] = %x : f32 into memref<?xf32> }
  return
}
