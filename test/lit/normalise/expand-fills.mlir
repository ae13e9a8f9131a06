// RUN: texpr-opt %s --texpr-expand-fills | FileCheck %s

// CHECK: texpr.par (%[[I:.*]], %[[J:.*]]) in (2, 40) {
// CHECK-NEXT: texpr.bind %arg0[%[[I]], %[[J]]] = %arg1
// CHECK: texpr.par (%serial) in (9) {
// CHECK-NOT: texpr.par
// CHECK: texpr.seq %{{.*}} in 0 to 40 {
func.func @f(%y: memref<2x40xf32>, %x: f32) {
  texpr.bind %y[] = %x : f32 into memref<2x40xf32>
  texpr.par (%serial) in (9) {
    %own = texpr.let : memref<40xf32>
    texpr.bind %own[] = %x : f32 into memref<40xf32>
  }
  return
}
