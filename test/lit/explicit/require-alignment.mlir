// RUN: texpr-opt %s --texpr-require-alignment | FileCheck %s

// CHECK: texpr.require {{.*}} "aligned(16, arg0)"
// CHECK-NOT: aligned(16, arg1)
func.func @f(%x: memref<4xf32>, %y: memref<4xf32>) {
  texpr.par grid () in () threads 32 {
    %t = texpr.let shared : memref<4xf32>
    texpr.instruction "cp_async" (%t, %x) writes [0] : (memref<4xf32>, memref<4xf32>) -> ()
  }
  return
}
