// RUN: texpr-opt %s --texpr-merge-loops | FileCheck %s

// CHECK: texpr.par (%i, %j) in (%arg0, 4) {
// CHECK: texpr.par (%row) in (%arg0) {
// CHECK-NEXT: texpr.par (%triangle) in (%row) {
// CHECK: texpr.par (%block) in (%arg0) {
// CHECK-NEXT: texpr.par (%thread) in (128) {
func.func @f(%N: index, %s: memref<i32>, %x: i32) {
  texpr.par (%i) in (%N) { texpr.par (%j) in (4) { texpr.bind %s[] add %x : i32 into memref<i32> } }
  texpr.par (%row) in (%N) { texpr.par (%triangle) in (%row) { texpr.bind %s[] add %x : i32 into memref<i32> } }
  texpr.par (%block) in (%N) {
    texpr.par (%thread) in (128) {
      %own = texpr.let : memref<64xi32>
      texpr.par (%r) in (64) { texpr.bind %own[%r] = %x : i32 into memref<64xi32> }
    }
  }
  return
}
