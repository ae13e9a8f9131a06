// RUN: texpr-opt %s --texpr-prepare-stage | FileCheck %s

// CHECK-LABEL: func.func @sum(
// CHECK-SAME: %[[A:[a-z0-9]*]]: memref<?xf32> {texpr.name = "a", texpr.role = "in"}
// CHECK-SAME: %[[B:[a-z0-9]*]]: memref<?xf32> {texpr.name = "arg1", texpr.role = "in"}
// CHECK-SAME: %[[N:[a-z0-9]*]]: index {texpr.from = array<i64: 0, 0, 0>, texpr.name = "N0", texpr.role = "extent"}
// CHECK-SAME: %[[OUT:[a-z0-9]*]]: memref<?xf32> {texpr.name = "total", texpr.role = "out"}) {
// CHECK-DAG: texpr.shape %[[A]] (%[[N]])
// CHECK-DAG: texpr.shape %[[B]] (%[[N]])
// CHECK-DAG: texpr.shape %[[OUT]] (%[[N]])
// CHECK-DAG: texpr.require %{{.*}}, "too short"
// CHECK-NOT: texpr.let
// CHECK: texpr.par (%i0) in (%[[N]])
// CHECK: texpr.bind %[[OUT]][%i0] =
// CHECK-NOT: @add
func.func @sum(%a: tensor<?xf32> {texpr.name = "a"}, %b: tensor<?xf32>) -> (tensor<?xf32> {texpr.name = "total"}) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %b, %c0 : tensor<?xf32>
  %ok = arith.cmpi sgt, %n, %c0 : index
  cf.assert %ok, "too short"
  %c = call @add(%a, %b) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %c : tensor<?xf32>
}

func.func private @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c = arith.addf %a, %b : tensor<?xf32>
  return %c : tensor<?xf32>
}
