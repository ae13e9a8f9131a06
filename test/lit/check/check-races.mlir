// RUN: texpr-opt %s --texpr-check-races --split-input-file --verify-diagnostics

func.func @neighbours(%a: memref<9xf32>) {
  %one = arith.constant 1 : index
  texpr.par (%i) in (8) {
    %x = texpr.view %a[%i] : memref<9xf32> -> f32
    %next = texpr.elemwise add %i, %one : index
    // expected-error @below {{iteration i = 1 reads it at line 6}}
    texpr.bind %a[%next] = %x : f32 into memref<9xf32>
  }
  return
}

// -----

func.func @two_operators(%a: memref<f32>, %x: f32) {
  texpr.par (%i) in (8) {
    // expected-error @below {{two iterations of a `par` race on `arg0`}}
    texpr.bind %a[] add %x : f32 into memref<f32>
    texpr.bind %a[] max %x : f32 into memref<f32>
  }
  return
}

// -----

func.func @a_reduction_disjoint_halves_and_data_are_no_race(%a: memref<16xf32>, %s: memref<f32>, %at: memref<8xindex>) {
  %half = arith.constant 8 : index
  texpr.par (%i) in (8) {
    %x = texpr.view %a[%i] : memref<16xf32> -> f32
    %far = texpr.elemwise add %i, %half : index
    texpr.bind %a[%far] = %x : f32 into memref<16xf32>
    texpr.bind %s[] add %x : f32 into memref<f32>
  }
  texpr.par (%i) in (8) {
    %x = texpr.view %s[] : memref<f32> -> f32
    %j = texpr.view %at[%i] : memref<8xindex> -> index
    texpr.bind %a[%j check] = %x : f32 into memref<16xf32>
  }
  return
}
