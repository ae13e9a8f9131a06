// RUN: texpr-opt %s --texpr-raise-loops --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @shifted_row_sums
// CHECK: %s = texpr.let : memref<4xf32>
// CHECK: linalg.generic {{.*}} outs(%s
// CHECK: %[[ROWS:.*]] = texpr.view %arg0[1 for 4, 2 for 7]
// CHECK: linalg.generic {{.*}}["parallel", "reduction"]} ins(%[[ROWS]] {{.*}} outs(%s
// CHECK: linalg.generic {{.*}} ins(%s {{.*}} outs(%arg1
// CHECK-NOT: texpr.par
func.func @shifted_row_sums(%a: memref<5x9xf32>, %y: memref<4xf32>, %zero: f32) {
  %one = arith.constant 1 : index
  texpr.par (%i) in (4) {
    %s = texpr.let : memref<f32>
    texpr.bind %s[] = %zero : f32 into memref<f32>
    texpr.seq %k in 2 to 9 {
      %row = texpr.elemwise add %i, %one : index
      %x = texpr.view %a[%row, %k] : memref<5x9xf32> -> f32
      texpr.bind %s[] add %x : f32 into memref<f32>
    }
    %sum = texpr.view %s[] : memref<f32> -> f32
    texpr.bind %y[%i] = %sum : f32 into memref<4xf32>
  }
  return
}

// CHECK-LABEL: func.func @a_swap_and_a_triangle_stay_loops
// CHECK-NOT: linalg.generic
func.func @a_swap_and_a_triangle_stay_loops(%a: memref<4xf32>, %b: memref<4xf32>) {
  texpr.par (%i) in (4) {
    %x = texpr.view %a[%i] : memref<4xf32> -> f32
    %y = texpr.view %b[%i] : memref<4xf32> -> f32
    texpr.bind %a[%i] = %y : f32 into memref<4xf32>
    texpr.bind %b[%i] = %x : f32 into memref<4xf32>
  }
  texpr.par (%i) in (4) {
    texpr.seq %k in 0 to %i {
      %x = texpr.view %a[%k] : memref<4xf32> -> f32
      texpr.bind %b[%i] add %x : f32 into memref<4xf32>
    }
  }
  return
}
