// RUN: texpr-opt %s --texpr-share-updates | FileCheck %s

// CHECK: texpr.bind %arg0[] {{.*}} atomic
// CHECK-NOT: atomic
func.func @f(%total: memref<f32>, %own: memref<64xf32>, %v: f32) {
  texpr.par grid () in () threads 64 {
    texpr.par thread (%t) in (64) {
      texpr.bind %total[] add %v : f32 into memref<f32>
      texpr.bind %own[%t] add %v : f32 into memref<64xf32>
    }
  }
  return
}
