// RUN: texpr-opt %s --texpr-parallelise | FileCheck %s

// CHECK-LABEL: func.func @independent
// CHECK: texpr.par (%i) in (4) {
func.func @independent(%y: memref<9xf32>, %x: f32) {
  texpr.seq %i in 1 to 9 step 2 { texpr.bind %y[%i] = %x : f32 into memref<9xf32> }
  return
}

// CHECK-LABEL: func.func @recurrence
// CHECK-NOT: texpr.par
func.func @recurrence(%y: memref<9xf32>) {
  %one = arith.constant 1 : index
  texpr.seq %i in 1 to 9 {
    %last = texpr.elemwise sub %i, %one : index
    %x = texpr.view %y[%last] : memref<9xf32> -> f32
    texpr.bind %y[%i] = %x : f32 into memref<9xf32>
  }
  return
}
