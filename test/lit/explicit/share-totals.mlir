// RUN: texpr-opt %s --texpr-share-totals | FileCheck %s

// CHECK: linalg.generic {{.*}} ["reduction"]
// CHECK: texpr.par thread
// CHECK-NEXT: texpr.seq
func.func @f(%x: memref<64xf32>, %y: memref<f32>) {
  texpr.par grid () in () threads 32 {
    texpr.seq %j in 0 to 64 {
      %v = texpr.view %x[%j] : memref<64xf32> -> f32
      texpr.bind %y[] max %v : f32 into memref<f32>
    }
    texpr.par thread (%t) in (1) {
      texpr.seq %j in 0 to 64 {
        %v = texpr.view %x[%j] : memref<64xf32> -> f32
        texpr.bind %y[] max %v : f32 into memref<f32>
      }
    }
  }
  return
}
