// RUN: texpr-opt %s --texpr-validate --split-input-file --verify-diagnostics

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{`memref.load` is not supported}}
  %v = memref.load %a[%n] : memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{is supported only on the language's scalar types}}
  %v = arith.constant 1 : i7
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{a `thread` loop cannot stand here}}
  texpr.par thread (%i) in (4) {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  texpr.par (%i) in (4) {
    // expected-error @below {{must stand in host code}}
    %m = texpr.multiprocessors
  }
  return
}
