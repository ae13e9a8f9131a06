// RUN: texpr-opt %s --texpr-sink-lets | FileCheck %s

// CHECK: %carried = texpr.let
// CHECK-NEXT: texpr.seq
// CHECK-NEXT: %fresh = texpr.let
func.func @f(%x: f32) {
  %fresh = texpr.let : memref<f32>
  %carried = texpr.let : memref<f32>
  texpr.seq %k in 0 to 4 {
    texpr.bind %fresh[] = %x : f32 into memref<f32>
    %y = texpr.view %fresh[] : memref<f32> -> f32
    texpr.bind %carried[] add %y : f32 into memref<f32>
  }
  return
}
