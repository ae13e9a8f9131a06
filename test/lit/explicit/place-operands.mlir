// RUN: texpr-opt %s --texpr-place-operands | FileCheck %s

// CHECK: texpr.let shared
// CHECK-NEXT: texpr.let :
func.func @f(%one: i32) {
  texpr.par grid () in () threads 32 {
    %count = texpr.let : memref<i32>
    %other = texpr.let : memref<i32>
    %old = texpr.instruction "atomic_add" (%count, %one) writes [0] : (memref<i32>, i32) -> i32
  }
  return
}
