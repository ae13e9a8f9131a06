// RUN: texpr-opt %s --texpr-fuse-products | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#fill = {indexing_maps = [#ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// The first product and its conversion share a kernel. The second reads whole rows of their result, so it cannot.
// CHECK: %h = texpr.let
// CHECK-NEXT: texpr.kernel {
// CHECK-NEXT: %t = texpr.let
// CHECK: outs(%h
// CHECK: texpr.kernel {
// CHECK-NEXT: %sum = texpr.let
// CHECK: ins(%h, %arg0 {{.*}} outs(%sum
// CHECK: ins(%sum {{.*}} outs(%arg1
// CHECK-NOT: texpr.kernel
func.func @f(%a: memref<8x8xf16>, %z: memref<8x8xf32>) {
  %t = texpr.let : memref<8x8xf32>
  %h = texpr.let : memref<8x8xf16>
  linalg.generic #fill outs(%t : memref<8x8xf32>) {
  ^bb0(%old: f32):
    %first = arith.constant 0.0 : f32
    linalg.yield %first : f32
  }
  linalg.generic #product ins(%a, %a : memref<8x8xf16>, memref<8x8xf16>) outs(%t : memref<8x8xf32>) {
  ^bb0(%x: f16, %y: f16, %old: f32):
    %wx = texpr.elemwise cast %x : f16 -> f32
    %wy = texpr.elemwise cast %y : f16 -> f32
    %xy = texpr.elemwise mul %wx, %wy : f32
    %new = texpr.elemwise add %old, %xy : f32
    linalg.yield %new : f32
  }
  linalg.generic #map ins(%t : memref<8x8xf32>) outs(%h : memref<8x8xf16>) {
  ^bb0(%x: f32, %old: f16):
    %y = texpr.elemwise cast %x : f32 -> f16
    linalg.yield %y : f16
  }
  linalg.generic #fill outs(%z : memref<8x8xf32>) {
  ^bb0(%old: f32):
    %first = arith.constant 0.0 : f32
    linalg.yield %first : f32
  }
  linalg.generic #product ins(%h, %a : memref<8x8xf16>, memref<8x8xf16>) outs(%z : memref<8x8xf32>) {
  ^bb0(%x: f16, %y: f16, %old: f32):
    %wx = texpr.elemwise cast %x : f16 -> f32
    %wy = texpr.elemwise cast %y : f16 -> f32
    %xy = texpr.elemwise mul %wx, %wy : f32
    %new = texpr.elemwise add %old, %xy : f32
    linalg.yield %new : f32
  }
  return
}
