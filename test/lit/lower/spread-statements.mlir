// RUN: texpr-opt %s --texpr-spread-statements | FileCheck %s

#id = affine_map<(i) -> (i)>

// CHECK: texpr.seq %{{.*}} in 0 to 2
// CHECK: %[[MOVED:.*]] = texpr.let {{.*}}reg layout "[32:1@lane]"
// CHECK: outs(%[[MOVED]]
// CHECK: ins(%[[MOVED]]
func.func @f(%x: memref<64xf32>, %y: memref<64xf32>) {
  texpr.par grid () in () threads 32 {
    linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
        ins(%x : memref<64xf32>) outs(%y : memref<64xf32>) attrs = {texpr.spread = "[32:1@lane]"} {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    }
  }
  return
}
