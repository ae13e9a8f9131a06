// RUN: texpr-opt %s --texpr-plan-products | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// The rows of `a` and `b` are ragged, so padded copies stand in. With literal sizes, one plan besides the last resort.
// CHECK: texpr.aligned %arg0, 16
// CHECK: scf.if
// CHECK: texpr.let : memref<4096x4104xf16>
// CHECK: texpr.plan = "wgmma 128x256x64 threads=256 engine=1"
// CHECK-NOT: texpr.plan
// CHECK: } else {
// CHECK-NOT: 4104
// CHECK: texpr.plan = "wgmma {{.*}} slots=1"
func.func @f(%a: memref<4096x4099xf16>, %b: memref<4096x4099xf16>, %c: memref<4096x4096xf32>) {
  texpr.kernel {
    %t = texpr.let : memref<4096x4096xf32>
    linalg.generic #product ins(%a, %b : memref<4096x4099xf16>, memref<4096x4099xf16>) outs(%t : memref<4096x4096xf32>) {
    ^bb0(%x: f16, %y: f16, %old: f32):
      %wx = texpr.elemwise cast %x : f16 -> f32
      %wy = texpr.elemwise cast %y : f16 -> f32
      %xy = texpr.elemwise mul %wx, %wy : f32
      %new = texpr.elemwise add %old, %xy : f32
      linalg.yield %new : f32
    }
    linalg.generic #map ins(%t : memref<4096x4096xf32>) outs(%c : memref<4096x4096xf32>) {
    ^bb0(%x: f32, %old: f32):
      linalg.yield %x : f32
    }
  }
  return
}
