// RUN: texpr-opt %s --texpr-settle-hints | FileCheck %s

#id = affine_map<(i) -> (i)>

// CHECK: texpr.seq {{.*}} unroll
// CHECK-NEXT: linalg.generic {{.*}}texpr.via = "threads"
func.func @f(%x: memref<64xf32>, %y: memref<64xf32>) {
  texpr.par grid () in () threads 64 {
    texpr.seq %k in 0 to 2 {
      linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
          ins(%x : memref<64xf32>) outs(%y : memref<64xf32>)
          attrs = {texpr.asked = {via = {choice = "threads", statement = 1}}} {
      ^bb0(%in: f32, %out: f32):
        linalg.yield %in : f32
      }
    } {texpr.unroll}
  }
  return
}
