// RUN: texpr-opt %s --texpr-vectorise-loops | FileCheck %s

// CHECK: texpr.par grid_threads
// CHECK-NOT: texpr.par
// CHECK: linalg.generic {{.*}} outs(%{{.*}} : memref<4xf32>)
func.func @f(%x: memref<8x4xf32>, %y: memref<8x4xf32>) {
  texpr.par grid_threads (%i) in (8) threads 32 {
    texpr.par (%k) in (4) {
      %v = texpr.view %x[%i, %k] : memref<8x4xf32> -> f32
      texpr.bind %y[%i, %k] = %v : f32 into memref<8x4xf32>
    } {texpr.vectorize}
  }
  return
}
