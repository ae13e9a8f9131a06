// RUN: texpr-opt %s --texpr-share-loads | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}

// Only the load that does not depend on the row is shared.
// CHECK: texpr.par grid (%row, %column, %rank) in (2, 5, 2) threads 128 cluster 2 {
// CHECK: outs(%at : memref<64x64xf16>) {
// CHECK: outs(%bt : memref<64x64xf16>) attrs = {texpr.multicast} {
func.func @f(%a: memref<4x64x64xf16>, %b: memref<5x64x64xf16>) {
  texpr.par grid (%row, %column) in (4, 5) threads 128 {
    %at = texpr.let shared ring 4 : memref<64x64xf16>
    %bt = texpr.let shared ring 4 : memref<64x64xf16>
    %left = texpr.view %a[%row pad, 0 for 64, 0 for 64] : memref<4x64x64xf16> -> memref<64x64xf16>
    %right = texpr.view %b[%column, 0 for 64, 0 for 64] : memref<5x64x64xf16> -> memref<64x64xf16>
    texpr.produce %at, %bt : memref<64x64xf16>, memref<64x64xf16> {
      linalg.generic #map ins(%left : memref<64x64xf16>) outs(%at : memref<64x64xf16>) {
      ^bb0(%x: f16, %old: f16):
        linalg.yield %x : f16
      }
      linalg.generic #map ins(%right : memref<64x64xf16>) outs(%bt : memref<64x64xf16>) {
      ^bb0(%x: f16, %old: f16):
        linalg.yield %x : f16
      }
    }
  } {texpr.warps = 4, texpr.share = 2}
  return
}
