// RUN: texpr-opt %s --texpr-plan-workspace | FileCheck %s

// CHECK: %[[TOTAL:.*]] = arith.constant 768 : index
// CHECK-NEXT: %[[MOST:.*]] = arith.constant 768
// CHECK-NEXT: texpr.reserve %[[TOTAL]], %[[MOST]]
// CHECK: %a = texpr.workspace at %c0
// CHECK: %b = texpr.workspace at %c512
// CHECK: %c = texpr.workspace at %c0
func.func @f(%x: f32) {
  %a = texpr.let global : memref<10xf32>
  %b = texpr.let global : memref<10xf32>
  %c = texpr.let global : memref<100xf32>
  texpr.par grid_threads (%i) in (10) threads 32 {
    texpr.bind %a[%i] = %x : f32 into memref<10xf32>
    texpr.bind %b[%i] = %x : f32 into memref<10xf32>
  }
  texpr.par grid_threads (%i) in (10) threads 32 {
    texpr.bind %b[%i] = %x : f32 into memref<10xf32>
    texpr.bind %c[%i] = %x : f32 into memref<100xf32>
  }
  return
}
