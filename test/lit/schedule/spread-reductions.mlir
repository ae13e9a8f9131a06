// RUN: texpr-opt %s --texpr-spread-reductions | FileCheck %s

// CHECK: %sums = texpr.let : memref<256xf32>
// CHECK-NEXT: texpr.par (%thread) in (256) {
// CHECK: texpr.seq %term in %thread to %arg0 step 256 {
// CHECK: linalg.generic {{.*}} ["reduction"]} ins(%parts
// CHECK: texpr.bind %arg2[%i pad] add
func.func @f(%K: index, %a: memref<9000x9000xf32>, %y: memref<9000xf32>) {
  texpr.par grid (%i) in (9000) threads 256 {
    texpr.seq %k in 0 to %K {
      %x = texpr.view %a[%i, %k] : memref<9000x9000xf32> -> f32
      texpr.bind %y[%i] add %x : f32 into memref<9000xf32>
    }
  }
  return
}
