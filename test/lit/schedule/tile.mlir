// RUN: texpr-opt %s --texpr-tile | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#fill = {indexing_maps = [#ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK: texpr.par grid (%row, %column) in (2, 2) threads 256 {
// CHECK: %t = texpr.let : memref<128x256xf32>
// CHECK: texpr.view %arg0[%{{.*}} for 128 pad, 0 for 72]
// CHECK: texpr.view %arg1[0 for 72, %{{.*}} for 256]
// CHECK: texpr.view %arg2[%{{.*}} for 128 pad, %{{.*}} for 256]
func.func @f(%a: memref<200x72xf16>, %b: memref<72x512xf16>, %c: memref<200x512xf16>) {
  texpr.kernel {
    %t = texpr.let : memref<200x512xf32>
    linalg.generic #fill outs(%t : memref<200x512xf32>) {
    ^bb0(%old: f32):
      %first = arith.constant 0.0 : f32
      linalg.yield %first : f32
    }
    linalg.generic #product ins(%a, %b : memref<200x72xf16>, memref<72x512xf16>) outs(%t : memref<200x512xf32>) {
    ^bb0(%x: f16, %y: f16, %old: f32):
      %wx = texpr.elemwise cast %x : f16 -> f32
      %wy = texpr.elemwise cast %y : f16 -> f32
      %xy = texpr.elemwise mul %wx, %wy : f32
      %new = texpr.elemwise add %old, %xy : f32
      linalg.yield %new : f32
    }
    linalg.generic #map ins(%t : memref<200x512xf32>) outs(%c : memref<200x512xf16>) {
    ^bb0(%x: f32, %old: f16):
      %y = texpr.elemwise cast %x : f32 -> f16
      linalg.yield %y : f16
    }
  } {texpr.plan = "wgmma 128x256x64 threads=256 engine=1"}
  return
}
