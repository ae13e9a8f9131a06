// RUN: texpr-opt %s --texpr-check-schedule --split-input-file --verify-diagnostics

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{this loop is not bound to hardware}}
  texpr.par (%i) in (4) {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{this stands outside every kernel}}
  texpr.bind %a[0] = %x : f32 into memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{does not say how many `threads` a block has}}
  texpr.par grid (%i) in (4) {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  texpr.par grid (%b) in (%n) threads 32 {
    // expected-error @below {{has no level of memory}}
    %t = texpr.let : memref<4xf32>
  }
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  texpr.par grid (%b) in (%n) threads 32 {
    // expected-error @below {{its extents are not known when it is built}}
    %t = texpr.let shared (%n) : memref<?xf32>
  }
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  texpr.par grid (%b) in (%n) threads 256 {
    // expected-error @below {{this block has 2 warpgroups}}
    texpr.par warpgroup (%r) in (3) {}
  }
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  texpr.par grid (%b) in (%n) threads 384 {
    // expected-error @below {{add up to 696 registers a thread, and the block has 504}}
    texpr.par warpgroup (%r) in (3) { texpr.registers 232 }
  }
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  texpr.par grid (%b) in (%n) threads 32 {
    // expected-error @below {{unrolling this loop gives}}
    texpr.seq %i in 0 to 100000 unroll { texpr.barrier }
  }
  return
}
