// RUN: texpr-opt %s --texpr-place-buffers | FileCheck %s

// CHECK: %long = texpr.let global (%arg0, %arg0) : memref<?x64x?xf32>
// CHECK: %same_in_all = texpr.let reg
// CHECK-NEXT: %stays = texpr.let reg
// CHECK-NEXT: %moves = texpr.let shared
// CHECK: %own = texpr.let reg
// CHECK-NEXT: texpr.view %long[%block, %t, 0 for %arg0]
func.func @f(%N: index, %x: f32) {
  texpr.par grid (%block) in (%N) threads 64 {
    %same_in_all = texpr.let : memref<f32>
    %stays = texpr.let : memref<64xf32>
    %moves = texpr.let : memref<64xf32>
    texpr.bind %same_in_all[] = %x : f32 into memref<f32>
    texpr.par thread (%t) in (64) {
      %own = texpr.let : memref<4xf32>
      %long = texpr.let (%N) : memref<?xf32>
      texpr.bind %own[0] = %x : f32 into memref<4xf32>
      texpr.bind %long[0] = %x : f32 into memref<?xf32>
      texpr.bind %stays[%t] = %x : f32 into memref<64xf32>
      texpr.bind %moves[%t] = %x : f32 into memref<64xf32>
    }
    texpr.par thread (%t) in (64) {
      %mine = texpr.view %stays[%t] : memref<64xf32> -> f32
      %first = texpr.view %moves[0] : memref<64xf32> -> f32
    }
  }
  return
}
