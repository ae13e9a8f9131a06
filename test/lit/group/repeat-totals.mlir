// RUN: texpr-opt %s --texpr-repeat-totals | FileCheck %s

#total = {indexing_maps = [affine_map<(c) -> (c)>, affine_map<(c) -> ()>], iterator_types = ["reduction"]}
#rows = {
  indexing_maps = [affine_map<(n, c) -> (n, c)>, affine_map<(n, c) -> ()>, affine_map<(n, c) -> (n)>],
  iterator_types = ["parallel", "reduction"]
}

// CHECK: texpr.kernel {
// CHECK-NEXT: %s = texpr.let : memref<8xf32>
// CHECK-NEXT: linalg.generic {{.*}} outs(%s
// CHECK: linalg.generic {{.*}} ins(%arg0 : memref<64xf32>) outs(%s
// CHECK-NOT: texpr.kernel
// CHECK: linalg.generic {{.*}} ins(%arg1, %s : memref<8x64xf32>, memref<8xf32>) outs(%arg2
func.func @f(%x: memref<64xf32>, %w: memref<8x64xf32>, %y: memref<8xf32>) {
  %s = texpr.let : memref<f32>
  texpr.kernel {
    linalg.generic {indexing_maps = [affine_map<() -> ()>], iterator_types = []} outs(%s : memref<f32>) {
    ^bb0(%old: f32):
      %zero = arith.constant 0.0 : f32
      linalg.yield %zero : f32
    }
    linalg.generic #total ins(%x : memref<64xf32>) outs(%s : memref<f32>) {
    ^bb0(%in: f32, %old: f32):
      %new = texpr.elemwise add %old, %in : f32
      linalg.yield %new : f32
    }
  }
  texpr.kernel {
    linalg.generic #rows ins(%w, %s : memref<8x64xf32>, memref<f32>) outs(%y : memref<8xf32>) {
    ^bb0(%in: f32, %sum: f32, %old: f32):
      %term = texpr.elemwise mul %in, %sum : f32
      %new = texpr.elemwise add %old, %term : f32
      linalg.yield %new : f32
    }
  }
  return
}
