// RUN: texpr-opt %s --texpr-join-products | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK: %ut = texpr.let shared ring 4 : memref<128x64xf16>
// CHECK: %g = texpr.let reg : memref<64x128xf32>
// CHECK-NEXT: texpr.produce %xt, %ut :
// CHECK: texpr.view %ut[0 for 64, 0 for 64]
// CHECK: texpr.view %ut[64 for 64, 0 for 64]
// CHECK: ins(%xt, %ut {{.*}} outs(%g :
// CHECK-NOT: "reduction"
// CHECK: texpr.view %g[0 for 64, 64 for 64]
func.func @f(%u: memref<64x64xf16>, %v: memref<64x64xf16>, %c: memref<64x64xf32>) {
  texpr.par grid (%block) in (1) threads 128 {
    %xt = texpr.let shared ring 4 : memref<64x64xf16>
    %ut = texpr.let shared ring 4 : memref<64x64xf16>
    %vt = texpr.let shared ring 4 : memref<64x64xf16>
    %g = texpr.let reg : memref<64x64xf32>
    %h = texpr.let reg : memref<64x64xf32>
    texpr.produce %xt, %ut, %vt : memref<64x64xf16>, memref<64x64xf16>, memref<64x64xf16> {
      linalg.generic #map ins(%u : memref<64x64xf16>) outs(%ut : memref<64x64xf16>) {
      ^bb0(%x: f16, %old: f16):
        linalg.yield %x : f16
      }
      linalg.generic #map ins(%v : memref<64x64xf16>) outs(%vt : memref<64x64xf16>) {
      ^bb0(%x: f16, %old: f16):
        linalg.yield %x : f16
      }
    }
    texpr.consume %xt, %ut, %vt : memref<64x64xf16>, memref<64x64xf16>, memref<64x64xf16> {
      linalg.generic #product ins(%xt, %ut : memref<64x64xf16>, memref<64x64xf16>) outs(%g : memref<64x64xf32>) {
      ^bb0(%x: f16, %y: f16, %old: f32):
        %wx = texpr.elemwise cast %x : f16 -> f32
        %wy = texpr.elemwise cast %y : f16 -> f32
        %xy = texpr.elemwise mul %wx, %wy : f32
        %new = texpr.elemwise add %old, %xy : f32
        linalg.yield %new : f32
      }
      linalg.generic #product ins(%xt, %vt : memref<64x64xf16>, memref<64x64xf16>) outs(%h : memref<64x64xf32>) {
      ^bb0(%x: f16, %y: f16, %old: f32):
        %wx = texpr.elemwise cast %x : f16 -> f32
        %wy = texpr.elemwise cast %y : f16 -> f32
        %xy = texpr.elemwise mul %wx, %wy : f32
        %new = texpr.elemwise add %old, %xy : f32
        linalg.yield %new : f32
      }
    }
    linalg.generic #map ins(%h : memref<64x64xf32>) outs(%c : memref<64x64xf32>) {
    ^bb0(%x: f32, %old: f32):
      linalg.yield %x : f32
    }
  } {texpr.warps = 4}
  return
}
