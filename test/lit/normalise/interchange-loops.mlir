// RUN: texpr-opt %s --texpr-interchange-loops | FileCheck %s

// CHECK-LABEL: func.func @a_reduction_goes_innermost
// CHECK-NEXT: texpr.par (%i) in (4) {
// CHECK-NEXT: texpr.par (%j) in (5) {
// CHECK-NEXT: texpr.seq %k in 0 to 9 {
// CHECK-NEXT: texpr.bind %arg0[%i, %j] add
func.func @a_reduction_goes_innermost(%c: memref<4x5xf32>, %x: f32) {
  texpr.seq %i in 0 to 4 {
    texpr.seq %k in 0 to 9 {
      texpr.par (%j) in (5) { texpr.bind %c[%i, %j] add %x : f32 into memref<4x5xf32> }
    }
  }
  return
}

// CHECK-LABEL: func.func @a_step_that_reads_other_columns_stays
// CHECK-NEXT: texpr.seq %k
// CHECK-NEXT: texpr.par (%j)
func.func @a_step_that_reads_other_columns_stays(%c: memref<5x5xf32>) {
  texpr.seq %k in 0 to 5 {
    texpr.par (%j) in (5) {
      %x = texpr.view %c[%j, %k] : memref<5x5xf32> -> f32
      texpr.bind %c[%k, %j] = %x : f32 into memref<5x5xf32>
    }
  }
  return
}
