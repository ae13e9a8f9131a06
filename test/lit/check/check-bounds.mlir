// RUN: texpr-opt %s --texpr-check-bounds --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @proved_conditional_and_guarded
// CHECK: texpr.require %{{.*}}, "arg1 >= arg0"
// CHECK: texpr.view %arg2[%i] :
// CHECK: texpr.view %arg3[%i] :
// CHECK: texpr.view %arg3[%{{.*}} check] :
func.func @proved_conditional_and_guarded(%N: index, %M: index, %a: memref<?xi32>, %b: memref<?xf32>) {
  texpr.shape %a (%N) : memref<?xi32>
  texpr.shape %b (%M) : memref<?xf32>
  texpr.par (%i) in (%N) {
    %data = texpr.view %a[%i] : memref<?xi32> -> i32
    %x = texpr.view %b[%i] : memref<?xf32> -> f32
    %at = texpr.elemwise cast %data : i32 -> index
    %y = texpr.view %b[%at] : memref<?xf32> -> f32
  }
  return
}

// CHECK-LABEL: func.func @a_partial_tile_is_forgiven
// CHECK-NOT: texpr.require
// CHECK: texpr.view %arg1[%{{.*}} for 8 pad]
func.func @a_partial_tile_is_forgiven(%N: index, %a: memref<?xf32>) {
  texpr.shape %a (%N) : memref<?xf32>
  %T = arith.constant 8 : index
  %n = texpr.elemwise tiles %N, %T : index
  texpr.par (%t) in (%n) {
    %first = texpr.elemwise mul %t, %T : index
    %w = texpr.view %a[%first for 8] : memref<?xf32> -> memref<8xf32>
  }
  return
}

// -----

func.func @overhang_beyond_the_rounding_is_not(%N: index, %a: memref<?xf32>) {
  texpr.shape %a (%N) : memref<?xf32>
  %T = arith.constant 8 : index
  %n = texpr.elemwise tiles %N, %T : index
  texpr.par (%t) in (%n) {
    %first = texpr.elemwise mul %t, %T : index
    // expected-error @below {{the slice from `t * 8` is out of bounds for `arg1`}}
    %w = texpr.view %a[%first for 9] : memref<?xf32> -> memref<9xf32>
  }
  return
}
