// RUN: texpr-opt %s --texpr-join-epilogues | FileCheck %s

// CHECK: texpr.par thread
// CHECK: %[[NEGATED:.*]] = texpr.elemwise neg %arg1
// CHECK: texpr.bind %arg0[%{{.*}}] = %[[NEGATED]]
// CHECK-NOT: texpr.par
func.func @f(%y: memref<64xf32>, %x: f32) {
  %c = texpr.let : memref<64xf32>
  texpr.par grid () in () threads 64 {
    texpr.par thread (%t) in (64) {
      texpr.bind %c[%t] = %x : f32 into memref<64xf32>
    }
  }
  texpr.par (%i) in (64) {
    %v = texpr.view %c[%i] : memref<64xf32> -> f32
    %w = texpr.elemwise neg %v : f32
    texpr.bind %y[%i] = %w : f32 into memref<64xf32>
  }
  return
}
