// RUN: texpr-opt %s --texpr-choose-tiles | FileCheck %s

// CHECK-LABEL: func.func @a_product_of_halves_gets_the_tensor_cores_tile
// CHECK-NEXT: arith.constant 128
// CHECK-NEXT: arith.constant 256
// CHECK-NEXT: arith.constant 64
func.func @a_product_of_halves_gets_the_tensor_cores_tile(%N: index, %x: f16, %c: memref<f32>) {
  %Tn = texpr.tile "Tn"
  %Tm = texpr.tile "Tm"
  %Tk = texpr.tile "Tk"
  %n = texpr.elemwise tiles %N, %Tn : index
  %m = texpr.elemwise tiles %N, %Tm : index
  %steps = texpr.elemwise tiles %N, %Tk : index
  texpr.par (%i, %j) in (%n, %m) {
    texpr.seq %k in 0 to %steps {
      %wide = texpr.elemwise cast %x : f16 -> f32
      %term = texpr.elemwise mul %wide, %wide : f32
      texpr.bind %c[] add %term : f32 into memref<f32>
    }
  }
  return
}

// CHECK-LABEL: func.func @the_nearest_choice_that_fits_shared_memory
// CHECK-NEXT: arith.constant 100
func.func @the_nearest_choice_that_fits_shared_memory(%N: index) {
  %T = texpr.tile "T" in [8, 100, 200]
  %n = texpr.elemwise tiles %N, %T : index
  texpr.par (%i) in (%n) {
    %t = texpr.let shared (%T, %T) : memref<?x?xf32>
  }
  return
}
