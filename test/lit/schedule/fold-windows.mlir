// RUN: texpr-opt %s --texpr-fold-windows | FileCheck %s

// CHECK: %[[FOLDED:.*]] = texpr.view %arg0[12 for 4 pad]
// CHECK: %[[KEPT:.*]] = texpr.view %{{[0-9]+}}[14 for 4 pad]
// CHECK: texpr.bind %[[FOLDED]]
// CHECK: texpr.bind %[[KEPT]]
func.func @f(%a: memref<20xf32>, %x: f32) {
  %w = texpr.view %a[8 for 16 pad] : memref<20xf32> -> memref<16xf32>
  %inside = texpr.view %w[4 for 4] : memref<16xf32> -> memref<4xf32>
  %overhangs = texpr.view %w[14 for 4 pad] : memref<16xf32> -> memref<4xf32>
  texpr.bind %inside[] = %x : f32 into memref<4xf32>
  texpr.bind %overhangs[] = %x : f32 into memref<4xf32>
  return
}
