// RUN: texpr-opt %s --texpr-sink-windows | FileCheck %s

// CHECK: texpr.seq
// CHECK-NEXT: texpr.view
// CHECK-NEXT: texpr.bind
func.func @f(%x: memref<8xf32>, %v: f32) {
  %w = texpr.view %x[2 for 4] : memref<8xf32> -> memref<4xf32>
  texpr.seq %k in 0 to 4 {
    texpr.bind %w[%k] = %v : f32 into memref<4xf32>
  }
  return
}
