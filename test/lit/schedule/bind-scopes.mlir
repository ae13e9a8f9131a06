// RUN: texpr-opt %s --texpr-bind-scopes | FileCheck %s

// CHECK: texpr.par grid (%block) in (%arg0) threads 64 {
// CHECK-NEXT: texpr.par thread (%thread) in (64) {
// CHECK: texpr.seq %r in 0 to 4 unroll {
// CHECK: texpr.par grid_threads (%each) in (%arg0) threads 256 {
// CHECK-NEXT: texpr.seq %few in 0 to 3 {
func.func @f(%N: index, %x: f32) {
  texpr.par (%block) in (%N) {
    texpr.par (%thread) in (64) {
      %own = texpr.let : memref<4xf32>
      texpr.par (%r) in (4) { texpr.bind %own[%r] = %x : f32 into memref<4xf32> }
    }
  }
  texpr.par (%each) in (%N) { texpr.par (%few) in (3) {} }
  return
}
