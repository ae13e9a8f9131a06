// RUN: texpr-opt %s --texpr-order-reductions | FileCheck %s

// CHECK-LABEL: func.func @a_sum_gets_an_order
// CHECK-NEXT: texpr.par (%i) in (4) {
// CHECK-NEXT: texpr.seq %k in 0 to 9 {
// CHECK-NOT: atomic
func.func @a_sum_gets_an_order(%y: memref<4xf32>, %x: f32) {
  texpr.par (%k, %i) in (9, 4) { texpr.bind %y[%i] add %x : f32 into memref<4xf32> }
  return
}

// CHECK-LABEL: func.func @a_scatter_is_atomic
// CHECK: add %arg2 atomic
func.func @a_scatter_is_atomic(%y: memref<4xf32>, %bins: memref<9xindex>, %x: f32) {
  texpr.par (%i) in (9) {
    %bin = texpr.view %bins[%i] : memref<9xindex> -> index
    texpr.bind %y[%bin check] add %x : f32 into memref<4xf32>
  }
  return
}

// CHECK-LABEL: func.func @other_work_stays_parallel
// CHECK: texpr.par (%i) in (9) {
// CHECK: texpr.bind %terms[%i] add
// CHECK: texpr.seq %i in 0 to 9 {
// CHECK: texpr.bind %arg1[] add
func.func @other_work_stays_parallel(%y: memref<9xf32>, %s: memref<f32>, %x: f32) {
  texpr.par (%i) in (9) {
    texpr.bind %y[%i] = %x : f32 into memref<9xf32>
    texpr.bind %s[] add %x : f32 into memref<f32>
  }
  return
}
