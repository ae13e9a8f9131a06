// RUN: texpr-opt %s --texpr-forget-plans | FileCheck %s


// CHECK: texpr.par grid
// CHECK-NOT: texpr.plan
func.func @f() {
  texpr.par grid (%block) in (1) threads 128 {
  } {texpr.plan = "wgmma 64x64x64 threads=128"}
  return
}
