// RUN: texpr-opt %s --texpr-pipeline-loops | FileCheck %s

#id = affine_map<(i) -> (i)>

// CHECK: texpr.let shared ring 3
// CHECK-NEXT: texpr.seq
// CHECK: texpr.produce
// CHECK-NEXT: linalg.generic
// CHECK: texpr.consume
// CHECK-NEXT: linalg.generic
func.func @f(%x: memref<64xf32>, %y: memref<64xf32>) {
  texpr.par grid () in () threads 64 {
    texpr.seq %k in 0 to 8 {
      %t = texpr.let shared : memref<64xf32>
      linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
          ins(%x : memref<64xf32>) outs(%t : memref<64xf32>)
          attrs = {texpr.asked = {pipeline = {choice = 3, statement = 1}}} {
      ^bb0(%in: f32, %out: f32):
        linalg.yield %in : f32
      }
      linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
          ins(%t : memref<64xf32>) outs(%y : memref<64xf32>) {
      ^bb0(%in: f32, %out: f32):
        linalg.yield %in : f32
      }
    }
  }
  return
}
