// RUN: texpr-opt %s --texpr-warn-about-padding --verify-diagnostics

func.func @f(%a: memref<5xf32>, %s: memref<f32>, %y: memref<8xf32>, %low: f32) {
  texpr.seq %i in 0 to 8 {
    %x = texpr.view %a[%i pad] : memref<5xf32> -> f32
    texpr.bind %s[] add %x : f32 into memref<f32>
    texpr.bind %y[%i] max %x : f32 into memref<8xf32>
    // expected-warning @below {{the last, partial tile can change this reduction}}
    texpr.bind %s[] max %x : f32 into memref<f32>
    %e = texpr.elemwise exp %x : f32
    // expected-warning @below {{a read beyond the end of `arg0` gives 0}}
    texpr.bind %s[] add %e : f32 into memref<f32>
    %padded = texpr.view %a[%i pad] else %low : memref<5xf32> -> f32
    texpr.bind %s[] max %padded : f32 into memref<f32>
  }
  return
}
