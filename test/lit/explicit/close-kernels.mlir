// RUN: texpr-opt %s --texpr-close-kernels | FileCheck %s
// RUN: texpr-opt %s --texpr-close-kernels --texpr-parallelise --texpr-open-kernels | FileCheck %s --check-prefix=BACK

// CHECK: func.func @kernel
// CHECK: texpr.instruction "launch"{{.*}}"[[NAME:kernel_[0-9]+]]"
// CHECK-NEXT: }
// CHECK-NEXT: texpr.par (
// CHECK: func.func private @[[NAME]]({{.*}}texpr.by_hand
// CHECK-NEXT: texpr.par grid

// BACK: texpr.par grid
// BACK-NEXT: texpr.seq
// BACK-NOT: func.func
func.func @kernel(%y: memref<4xf32>, %v: f32) {
  texpr.par grid () in () threads 32 {
    texpr.seq %i in 0 to 4 {
      texpr.bind %y[%i] = %v : f32 into memref<4xf32>
    }
  }
  texpr.par (%i) in (4) {
    texpr.bind %y[%i] = %v : f32 into memref<4xf32>
  }
  return
}
