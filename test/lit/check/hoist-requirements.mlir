// RUN: texpr-opt %s --texpr-hoist-requirements | FileCheck %s

// CHECK: %[[OK:.*]] = texpr.elemwise le %arg0, %arg1
// CHECK-NEXT: texpr.require %[[OK]], "N <= M"
// CHECK-NEXT: texpr.par
// CHECK-NOT: texpr.require
func.func @f(%N: index, %M: index) {
  texpr.par (%i) in (%N) {}
  %ok = texpr.elemwise le %N, %M : index -> i1
  texpr.require %ok, "N <= M"
  return
}
