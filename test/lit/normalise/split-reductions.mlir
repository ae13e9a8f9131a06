// RUN: texpr-opt %s --texpr-split-reductions | FileCheck %s

// CHECK-LABEL: func.func @long
// CHECK: texpr.par grid (%block) in (25) threads 256 {
// CHECK: texpr.bind %sums[%block] =
// CHECK: texpr.seq %block in 0 to 25 {
// CHECK: texpr.bind %arg1[] add
func.func @long(%a: memref<100000xf32>, %s: memref<f32>) {
  texpr.seq %k in 0 to 100000 {
    %x = texpr.view %a[%k] : memref<100000xf32> -> f32
    texpr.bind %s[] add %x : f32 into memref<f32>
  }
  return
}

// CHECK-LABEL: func.func @short
// CHECK-NOT: texpr.par
func.func @short(%a: memref<100000xf32>, %s: memref<f32>) {
  texpr.seq %k in 0 to 100 {
    %x = texpr.view %a[%k] : memref<100000xf32> -> f32
    texpr.bind %s[] add %x : f32 into memref<f32>
  }
  return
}
