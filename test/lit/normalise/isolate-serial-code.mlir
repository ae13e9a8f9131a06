// RUN: texpr-opt %s --texpr-isolate-serial-code | FileCheck %s

// CHECK: %scalar = texpr.let
// CHECK-NEXT: texpr.par () in () {
// CHECK-NEXT: %[[OLD:.*]] = texpr.view %arg0[0]
// CHECK-NEXT: texpr.bind %scalar[] = %[[OLD]]
// CHECK-NEXT: texpr.bind %arg0[0] = %arg1
// CHECK-NEXT: }
// CHECK-NEXT: texpr.seq %step in 0 to 3 {
// CHECK-NEXT: texpr.par (%i) in (64) {
// CHECK-NEXT: texpr.view %scalar[]
// CHECK-NEXT: texpr.elemwise exp
func.func @f(%y: memref<64xf32>, %x: f32) {
  %old = texpr.view %y[0] : memref<64xf32> -> f32
  texpr.bind %y[0] = %x : f32 into memref<64xf32>
  %e = texpr.elemwise exp %old : f32
  texpr.seq %step in 0 to 3 {
    texpr.par (%i) in (64) { texpr.bind %y[%i] add %e : f32 into memref<64xf32> }
  }
  return
}

// Memory that changes only after the last use is read again where it is needed.
// CHECK-LABEL: func.func @changes_later
// CHECK-NEXT: texpr.par (%i) in (64) {
// CHECK-NEXT: texpr.view %arg1[]
// CHECK: texpr.par () in () {
// CHECK-NEXT: texpr.bind %arg1[] = %arg2
func.func @changes_later(%y: memref<64xf32>, %s: memref<f32>, %x: f32) {
  %old = texpr.view %s[] : memref<f32> -> f32
  texpr.par (%i) in (64) { texpr.bind %y[%i] = %old : f32 into memref<64xf32> }
  texpr.bind %s[] = %x : f32 into memref<f32>
  return
}
