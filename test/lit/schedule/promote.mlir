// RUN: texpr-opt %s --texpr-promote | FileCheck %s

#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK: %arg0_tile = texpr.let : memref<64x32xf16>
// CHECK-NEXT: ins(%arg0 {{.*}} outs(%arg0_tile
// CHECK: %arg1_tile = texpr.let : memref<32x64xf16>
// CHECK: ins(%arg0_tile, %arg1_tile {{.*}} outs(%t
func.func @f(%a: memref<64x32xf16>, %b: memref<32x64xf16>) {
  texpr.par (%block) in (4) {
    %t = texpr.let : memref<64x64xf32>
    linalg.generic #product ins(%a, %b : memref<64x32xf16>, memref<32x64xf16>) outs(%t : memref<64x64xf32>) {
    ^bb0(%x: f16, %y: f16, %old: f32):
      %wx = texpr.elemwise cast %x : f16 -> f32
      %wy = texpr.elemwise cast %y : f16 -> f32
      %xy = texpr.elemwise mul %wx, %wy : f32
      %new = texpr.elemwise add %old, %xy : f32
      linalg.yield %new : f32
    }
  }
  return
}
