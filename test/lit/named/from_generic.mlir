// RUN: texpr-opt %s --texpr-generic-to-named | FileCheck %s
// RUN: texpr-opt %s --linalg-generalize-named-ops --texpr-generic-to-named | FileCheck %s --check-prefix=UPSTREAM

#reordered = {
  indexing_maps = [affine_map<(k, j, i) -> (j, k)>, affine_map<(k, j, i) -> (i, k)>, affine_map<(k, j, i) -> (i, j)>],
  iterator_types = ["reduction", "parallel", "parallel"]
}

// CHECK-LABEL: func.func @any_order_of_loops_and_operands
// CHECK-NEXT: texpr.matmul_nt ins(%arg0, %arg1 : memref<4x8xbf16>, memref<2x8xbf16>) outs(%arg2 : memref<4x2xf32>){{$}}
// CHECK-NEXT: return
func.func @any_order_of_loops_and_operands(%a: memref<4x8xbf16>, %b: memref<2x8xbf16>, %c: memref<4x2xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<4x2xf32>)
  linalg.generic #reordered ins(%b, %a : memref<2x8xbf16>, memref<4x8xbf16>) outs(%c : memref<4x2xf32>) {
  ^bb0(%y: bf16, %x: bf16, %old: f32):
    %wide_x = arith.extf %x : bf16 to f32
    %wide_y = arith.extf %y : bf16 to f32
    %product = arith.mulf %wide_y, %wide_x : f32
    %sum = arith.addf %product, %old : f32
    linalg.yield %sum : f32
  }
  return
}

// CHECK-LABEL: func.func @keeps_what_the_output_held
// CHECK-NEXT: texpr.matmul_nt {{.*}} outs(%arg2 : tensor<4x2xi32>) accumulate -> tensor<4x2xi32>
func.func @keeps_what_the_output_held(%a: tensor<4x8xi32>, %b: tensor<2x8xi32>, %c: tensor<4x2xi32>) -> tensor<4x2xi32> {
  %r = linalg.generic #reordered ins(%b, %a : tensor<2x8xi32>, tensor<4x8xi32>) outs(%c : tensor<4x2xi32>) {
  ^bb0(%y: i32, %x: i32, %old: i32):
    %product = arith.muli %x, %y : i32
    %sum = arith.addi %old, %product : i32
    linalg.yield %sum : i32
  } -> tensor<4x2xi32>
  return %r : tensor<4x2xi32>
}

#same = affine_map<(i) -> (i)>
#pointwise = {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}

// CHECK-LABEL: func.func @minds_order_and_rounding
// CHECK-NEXT: texpr.sub ins(%arg1, %arg0 :
// CHECK-NEXT: linalg.generic
// CHECK: arith.divsi
func.func @minds_order_and_rounding(%a: memref<4xi32>, %b: memref<4xi32>, %c: memref<4xi32>) {
  linalg.generic #pointwise ins(%a, %b : memref<4xi32>, memref<4xi32>) outs(%c : memref<4xi32>) {
  ^bb0(%x: i32, %y: i32, %old: i32):
    %difference = arith.subi %y, %x : i32
    linalg.yield %difference : i32
  }
  linalg.generic #pointwise ins(%a, %b : memref<4xi32>, memref<4xi32>) outs(%c : memref<4xi32>) {
  ^bb0(%x: i32, %y: i32, %old: i32):
    %quotient = arith.divsi %x, %y : i32
    linalg.yield %quotient : i32
  }
  return
}

// UPSTREAM-LABEL: func.func @upstream_named_ops
// UPSTREAM-NEXT: %[[C:.*]] = texpr.batch_matmul ins(%arg0, %arg0 : {{.*}}) -> tensor<2x4x4xbf16>
// UPSTREAM-NEXT: return %[[C]]
func.func @upstream_named_ops(%a: tensor<2x4x4xbf16>) -> tensor<2x4x4xbf16> {
  %zero = arith.constant 0.0 : bf16
  %e = tensor.empty() : tensor<2x4x4xbf16>
  %z = linalg.fill ins(%zero : bf16) outs(%e : tensor<2x4x4xbf16>) -> tensor<2x4x4xbf16>
  %c = linalg.batch_matmul ins(%a, %a : tensor<2x4x4xbf16>, tensor<2x4x4xbf16>) outs(%z : tensor<2x4x4xbf16>)
      -> tensor<2x4x4xbf16>
  return %c : tensor<2x4x4xbf16>
}
