// RUN: texpr-opt %s | texpr-opt | FileCheck %s

// CHECK-LABEL: func.func @mixes_tensors_and_buffers
// CHECK-NEXT: texpr.matmul ins(%arg0, %arg1 : tensor<4x?xbf16>, memref<8x?xbf16>) outs(%arg2 : memref<?x2xf32>) accumulate
// CHECK-NEXT: %[[T:.*]] = texpr.transpose ins(%arg2 : memref<?x2xf32>) {note = 1 : i64} -> tensor<2x?xf32>
// CHECK-NEXT: texpr.fill ins(%arg3 : f32) outs(%[[T]] : tensor<2x?xf32>) -> tensor<2x?xf32>
func.func @mixes_tensors_and_buffers(%a: tensor<4x?xbf16>, %b: memref<8x?xbf16>, %c: memref<?x2xf32>, %x: f32) {
  texpr.matmul ins(%a, %b : tensor<4x?xbf16>, memref<8x?xbf16>) outs(%c : memref<?x2xf32>) accumulate
  %t = texpr.transpose ins(%c : memref<?x2xf32>) {note = 1} -> tensor<2x?xf32>
  %f = texpr.fill ins(%x : f32) outs(%t : tensor<2x?xf32>) -> tensor<2x?xf32>
  return
}

// CHECK-LABEL: func.func @a_given_output_may_stop_short_of_its_windows
// CHECK-NEXT: texpr.conv1d
func.func @a_given_output_may_stop_short_of_its_windows(%x: memref<9xf32>, %w: memref<3xf32>, %y: memref<4xf32>) {
  texpr.conv1d ins(%x, %w : memref<9xf32>, memref<3xf32>) outs(%y : memref<4xf32>)
  return
}
