// RUN: texpr-opt %s --texpr-expand-to-loops | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#fill = {indexing_maps = [#ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK: texpr.par (%[[I:.*]], %[[J:.*]]) in (200, 512) {
// CHECK: %t = texpr.let : memref<f32>
// CHECK: texpr.seq %{{.*}} in 0 to 72 {
// CHECK: texpr.bind %t[] add
// CHECK: texpr.bind %arg2[%[[I]], %[[J]]] =
// CHECK-NOT: linalg.generic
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
  }
  return
}
