// RUN: texpr-opt %s --texpr-raise-loops --texpr-split-placed-writes | FileCheck %s

// CHECK: %[[NEW:new_.*]] = texpr.let : memref<64xf32>
// CHECK-NEXT: linalg.generic {{.*}} ins(%t : memref<64xf32>) outs(%[[NEW]]
// CHECK: texpr.elemwise exp
// CHECK: texpr.par (%d) in (64) {
// CHECK-NOT: texpr.elemwise exp
// CHECK: %[[VALUE:.*]] = texpr.view %[[NEW]][%d]
// CHECK-NEXT: texpr.bind %arg1[%{{.*}} check, %d] = %[[VALUE]]
func.func @f(%x: f32, %cache: memref<9x64xf32>, %position: memref<i32>) {
  %t = texpr.let : memref<64xf32>
  texpr.par (%d) in (64) { texpr.bind %t[%d] = %x : f32 into memref<64xf32> }
  texpr.par (%d) in (64) {
    %stored = texpr.view %position[] : memref<i32> -> i32
    %at = texpr.elemwise cast %stored : i32 -> index
    %value = texpr.view %t[%d] : memref<64xf32> -> f32
    %e = texpr.elemwise exp %value : f32
    texpr.bind %cache[%at check, %d] = %e : f32 into memref<9x64xf32>
  }
  return
}
