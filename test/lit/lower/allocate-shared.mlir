// RUN: texpr-opt %s --texpr-allocate-shared --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: %early = texpr.let shared offset 0
// CHECK: %throughout = texpr.let shared offset 400
// CHECK: %late = texpr.let shared offset 0
func.func @f(%x: f32) {
  texpr.par grid (%b) in (4) threads 32 {
    %early = texpr.let shared : memref<100xf32>
    %throughout = texpr.let shared : memref<4xf32>
    %late = texpr.let shared : memref<50xf32>
    texpr.bind %throughout[0] = %x : f32 into memref<4xf32>
    texpr.bind %early[0] = %x : f32 into memref<100xf32>
    texpr.bind %late[0] = %x : f32 into memref<50xf32>
    texpr.bind %throughout[1] = %x : f32 into memref<4xf32>
  }
  return
}

// -----

func.func @f() {
  texpr.par grid (%b) in (4) threads 32 {
    // expected-error @below {{needs 400000 bytes of shared memory, and sm_90a has 232448}}
    %huge = texpr.let shared : memref<100000xf32>
  }
  return
}
