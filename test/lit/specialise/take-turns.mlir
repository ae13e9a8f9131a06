// RUN: texpr-opt %s --texpr-take-turns | FileCheck %s


// CHECK-COUNT-2: texpr.let shared ring 1 : memref<1xui8>
// CHECK: %[[STEP:.*]] = texpr.elemwise mul %arg0, %c2
// CHECK: texpr.seq %tile in %{{.*}} to %arg1 step %[[STEP]] {
// CHECK: scf.if
// CHECK-NEXT: texpr.seq %step in 0 to 9 {
// CHECK-NEXT: texpr.consume %at
// CHECK-NEXT: {texpr.skip}
// CHECK-COUNT-2: texpr.consume %turn
// CHECK: texpr.seq %k
// CHECK-COUNT-2: texpr.produce %turn
// CHECK: texpr.drain
func.func @f(%blocks: index, %tiles: index) {
  texpr.par grid (%block) in (%blocks) threads 384 {
    %at = texpr.let shared ring 4 : memref<64x64xf16>
    texpr.par warpgroup (%role) in (3) {
      %two = arith.constant 2 : index
      %computes = texpr.elemwise lt %role, %two : index -> i1
      scf.if %computes {
        texpr.seq %tile in %block to %tiles step %blocks {
          texpr.seq %k in 0 to 9 {
            texpr.consume %at overlap : memref<64x64xf16> {
            }
          }
          texpr.drain %at : memref<64x64xf16>
        }
      }
    }
  } {texpr.warps = 4, texpr.teams = 2}
  return
}
