// RUN: texpr-opt %s --texpr-write-in-place | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: texpr.par (%i) in (64) {
// CHECK-NEXT: texpr.view %arg2[]
// CHECK-NEXT: %[[AT:.*]] = texpr.elemwise cast
// CHECK-NEXT: %[[BOX:.*]] = texpr.view %arg1[%[[AT]] check, 0 for 64]
// CHECK-NEXT: texpr.bind %[[BOX]][%i] = %arg0
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @f(%x: f32, %cache: memref<9x64xf32>, %position: memref<i32>) {
  %new = texpr.let : memref<64xf32>
  texpr.par (%i) in (64) { texpr.bind %new[%i] = %x : f32 into memref<64xf32> }
  texpr.par (%d) in (64) {
    %stored = texpr.view %position[] : memref<i32> -> i32
    %at = texpr.elemwise cast %stored : i32 -> index
    %value = texpr.view %new[%d] : memref<64xf32> -> f32
    texpr.bind %cache[%at check, %d] = %value : f32 into memref<9x64xf32>
  }
  return
}
