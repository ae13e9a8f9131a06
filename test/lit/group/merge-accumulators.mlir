// RUN: texpr-opt %s --texpr-merge-accumulators | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#fill = {indexing_maps = [#ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK-LABEL: func.func @from_zero
// CHECK: %u = texpr.let
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg0 {{.*}} outs(%u
// CHECK-NOT: linalg.generic
func.func @from_zero(%a: memref<8x8xf32>) {
  texpr.par (%block) in (4) {
    %u = texpr.let : memref<8x8xf32>
    %c = texpr.let : memref<8x8xf32>
    %t = texpr.let : memref<8x8xf32>
    linalg.generic #fill outs(%t : memref<8x8xf32>) {
    ^bb0(%old: f32):
      %first = arith.constant 0.0 : f32
      linalg.yield %first : f32
    }
    linalg.generic #product ins(%a, %a : memref<8x8xf32>, memref<8x8xf32>) outs(%t : memref<8x8xf32>) {
    ^bb0(%x: f32, %y: f32, %old: f32):
      %xy = texpr.elemwise mul %x, %y : f32
      %new = texpr.elemwise add %old, %xy : f32
      linalg.yield %new : f32
    }
    linalg.generic #map ins(%t : memref<8x8xf32>) outs(%c : memref<8x8xf32>) {
    ^bb0(%x: f32, %old: f32):
      linalg.yield %x : f32
    }
    linalg.generic #map ins(%c : memref<8x8xf32>) outs(%u : memref<8x8xf32>) {
    ^bb0(%x: f32, %old: f32):
      %y = texpr.elemwise add %old, %x : f32
      linalg.yield %y : f32
    }
  }
  return
}

// CHECK-LABEL: func.func @from_one
// CHECK: ins(%arg0, %arg0 {{.*}} outs(%t
// CHECK: ins(%t {{.*}} outs(%u
func.func @from_one(%a: memref<8x8xf32>) {
  texpr.par (%block) in (4) {
    %u = texpr.let : memref<8x8xf32>
    %c = texpr.let : memref<8x8xf32>
    %t = texpr.let : memref<8x8xf32>
    linalg.generic #fill outs(%t : memref<8x8xf32>) {
    ^bb0(%old: f32):
      %first = arith.constant 1.0 : f32
      linalg.yield %first : f32
    }
    linalg.generic #product ins(%a, %a : memref<8x8xf32>, memref<8x8xf32>) outs(%t : memref<8x8xf32>) {
    ^bb0(%x: f32, %y: f32, %old: f32):
      %xy = texpr.elemwise mul %x, %y : f32
      %new = texpr.elemwise add %old, %xy : f32
      linalg.yield %new : f32
    }
    linalg.generic #map ins(%t : memref<8x8xf32>) outs(%c : memref<8x8xf32>) {
    ^bb0(%x: f32, %old: f32):
      linalg.yield %x : f32
    }
    linalg.generic #map ins(%c : memref<8x8xf32>) outs(%u : memref<8x8xf32>) {
    ^bb0(%x: f32, %old: f32):
      %y = texpr.elemwise add %old, %x : f32
      linalg.yield %y : f32
    }
  }
  return
}
