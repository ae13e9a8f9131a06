// RUN: texpr-opt %s --texpr-give-blocks-to-reductions | FileCheck %s

// CHECK-LABEL: func.func @rows
// CHECK: texpr.elemwise ge %arg0, %c512
// CHECK-NEXT: scf.if
// CHECK-NEXT: texpr.par grid (%i) in (9000) threads 256 {
// CHECK: } else {
// CHECK-NEXT: texpr.par (%i) in (9000) {
func.func @rows(%K: index, %a: memref<9000x9000xf32>, %y: memref<9000xf32>) {
  texpr.par (%i) in (9000) {
    texpr.seq %k in 0 to %K {
      %x = texpr.view %a[%i, %k] : memref<9000x9000xf32> -> f32
      texpr.bind %y[%i] add %x : f32 into memref<9000xf32>
    }
  }
  return
}

// CHECK-LABEL: func.func @many_columns
// CHECK-NOT: grid
func.func @many_columns(%K: index, %a: memref<9000x9000xf32>, %y: memref<9000xf32>) {
  texpr.par (%i) in (9000) {
    texpr.seq %k in 0 to %K {
      %x = texpr.view %a[%k, %i] : memref<9000x9000xf32> -> f32
      texpr.bind %y[%i] add %x : f32 into memref<9000xf32>
    }
  }
  return
}
