// RUN: texpr-opt %s --texpr-bind-launches | FileCheck %s

// CHECK: texpr.par grid {{.*}} threads 96
func.func @f(%n: index) {
  texpr.par grid (%b) in (%n) {
    texpr.par warp (%w) in (3) {}
  }
  return
}
