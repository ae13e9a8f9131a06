// RUN: texpr-opt %s --texpr-persist | FileCheck %s

#ij = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK: %[[TILES:.*]] = texpr.elemwise mul %arg0, %c3
// CHECK: %[[COUNT:.*]] = texpr.multiprocessors
// CHECK: %[[BLOCKS:.*]] = texpr.elemwise min %[[TILES]], %[[COUNT]]
// CHECK: texpr.par grid (%block) in (%[[BLOCKS]]) threads 256 {
// CHECK-COUNT-2: ring 4
// CHECK-NEXT: texpr.seq %tile in %block to %[[TILES]] step %[[BLOCKS]] {
// CHECK: %ct = texpr.let
func.func @f(%K: index, %a: memref<128x64xf16>, %b: memref<64x64xf16>, %c: memref<128x64xf16>) {
  %a_ok = texpr.aligned %a, 16 : memref<128x64xf16>
  texpr.require %a_ok, "a is aligned"
  %b_ok = texpr.aligned %b, 16 : memref<64x64xf16>
  texpr.require %b_ok, "b is aligned"
  %c_ok = texpr.aligned %c, 16 : memref<128x64xf16>
  texpr.require %c_ok, "c is aligned"
  texpr.par grid (%i, %j) in (%K, 3) threads 256 {
    %at = texpr.let shared ring 4 : memref<128x64xf16>
    %bt = texpr.let shared ring 4 : memref<64x64xf16>
    %ct = texpr.let reg : memref<128x64xf32>
    texpr.seq %k in 0 to %K {
      texpr.produce %at, %bt : memref<128x64xf16>, memref<64x64xf16> {
        linalg.generic #map ins(%a : memref<128x64xf16>) outs(%at : memref<128x64xf16>) {
        ^bb0(%x: f16, %old: f16):
          linalg.yield %x : f16
        }
        linalg.generic #map ins(%b : memref<64x64xf16>) outs(%bt : memref<64x64xf16>) {
        ^bb0(%x: f16, %old: f16):
          linalg.yield %x : f16
        }
      }
      texpr.consume %at, %bt : memref<128x64xf16>, memref<64x64xf16> {
        linalg.generic #product ins(%at, %bt : memref<128x64xf16>, memref<64x64xf16>) outs(%ct : memref<128x64xf32>) {
        ^bb0(%x: f16, %y: f16, %old: f32):
          %wx = texpr.elemwise cast %x : f16 -> f32
          %wy = texpr.elemwise cast %y : f16 -> f32
          %xy = texpr.elemwise mul %wx, %wy : f32
          %new = texpr.elemwise add %old, %xy : f32
          linalg.yield %new : f32
        }
      }
    }
    linalg.generic #map ins(%ct : memref<128x64xf32>) outs(%c : memref<128x64xf16>) {
    ^bb0(%x: f32, %old: f16):
      %y = texpr.elemwise cast %x : f32 -> f16
      linalg.yield %y : f16
    }
  } {texpr.engine, texpr.warps = 8}
  return
}

// CHECK-LABEL: func.func @no_rings
// CHECK-NOT: multiprocessors
func.func @no_rings(%K: index, %a: memref<128x64xf16>, %b: memref<64x64xf16>, %c: memref<128x64xf16>) {
  texpr.par grid (%i, %j) in (%K, 3) threads 256 {
    %ct = texpr.let reg : memref<128x64xf32>
    texpr.seq %k in 0 to %K {
      %at = texpr.let shared : memref<128x64xf16>
      %bt = texpr.let shared : memref<64x64xf16>
      linalg.generic #map ins(%a : memref<128x64xf16>) outs(%at : memref<128x64xf16>) {
      ^bb0(%x: f16, %old: f16):
        linalg.yield %x : f16
      }
      linalg.generic #map ins(%b : memref<64x64xf16>) outs(%bt : memref<64x64xf16>) {
      ^bb0(%x: f16, %old: f16):
        linalg.yield %x : f16
      }
      linalg.generic #product ins(%at, %bt : memref<128x64xf16>, memref<64x64xf16>) outs(%ct : memref<128x64xf32>) {
      ^bb0(%x: f16, %y: f16, %old: f32):
        %wx = texpr.elemwise cast %x : f16 -> f32
        %wy = texpr.elemwise cast %y : f16 -> f32
        %xy = texpr.elemwise mul %wx, %wy : f32
        %new = texpr.elemwise add %old, %xy : f32
        linalg.yield %new : f32
      }
    }
    linalg.generic #map ins(%ct : memref<128x64xf32>) outs(%c : memref<128x64xf16>) {
    ^bb0(%x: f32, %old: f16):
      %y = texpr.elemwise cast %x : f32 -> f16
      linalg.yield %y : f16
    }
  } {texpr.warps = 8}
  return
}
