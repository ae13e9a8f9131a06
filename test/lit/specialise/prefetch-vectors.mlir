// RUN: texpr-opt %s --texpr-prefetch-vectors | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#scaled = {
  indexing_maps = [#ij, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, #ij],
  iterator_types = ["parallel", "parallel"]
}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// Both vectors are loaded before the loop, and only the one along the columns goes on to shared memory.
// CHECK: %arg1_held = texpr.let reg : memref<64xf32>
// CHECK: %arg2_held = texpr.let reg : memref<64xf32>
// CHECK: texpr.seq
// CHECK: %[[NEAR:.*]] = texpr.let shared : memref<64xf32>
// CHECK: ins(%t, %arg1_held, %[[NEAR]] :
func.func @f(%a: memref<64x64xf16>, %scale: memref<64xf32>, %bias: memref<64xf32>, %c: memref<64x64xf32>) {
  texpr.par grid (%block) in (1) threads 128 {
    %t = texpr.let reg : memref<64x64xf32>
    texpr.seq %k in 0 to 9 {
      linalg.generic #product ins(%a, %a : memref<64x64xf16>, memref<64x64xf16>) outs(%t : memref<64x64xf32>) {
      ^bb0(%x: f16, %y: f16, %old: f32):
        %wx = texpr.elemwise cast %x : f16 -> f32
        %wy = texpr.elemwise cast %y : f16 -> f32
        %xy = texpr.elemwise mul %wx, %wy : f32
        %new = texpr.elemwise add %old, %xy : f32
        linalg.yield %new : f32
      }
    }
    linalg.generic #scaled ins(%t, %scale, %bias : memref<64x64xf32>, memref<64xf32>, memref<64xf32>)
        outs(%c : memref<64x64xf32>) {
    ^bb0(%x: f32, %s: f32, %b: f32, %old: f32):
      %y = texpr.elemwise fma %x, %s, %b : f32
      linalg.yield %y : f32
    }
  } {texpr.warps = 4}
  return
}
