// RUN: texpr-opt %s --texpr-narrow-indices | FileCheck %s

// CHECK: texpr.elemwise le %arg0, %c1073741824
// CHECK: scf.if
// CHECK-NEXT: (%i, %j)
// CHECK: } else {
// CHECK-NEXT: (%i, %j)
// CHECK-NOT: scf.if
func.func @f(%N: index) {
  texpr.par grid_threads (%i, %j) in (%N, %N) threads 256 {}
  texpr.par grid_threads (%line) in (%N) threads 256 {}
  return
}
