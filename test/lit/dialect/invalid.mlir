// RUN: texpr-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{takes `threads` only with a grid scope}}
  texpr.par (%i) in (4) threads 32 {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs a multiple of 32 threads up to 1024, not 48}}
  texpr.par grid (%i) in (4) threads 48 {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{has no scope called `galaxy`}}
  texpr.par galaxy (%i) in (4) {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs 2 indices of type index, but has 1}}
  texpr.par (%i) in (4, 4) {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs a positive step, not 0}}
  texpr.seq %i in 0 to 4 step 0 {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{can unroll only between literal bounds}}
  texpr.seq %i in 0 to %n unroll {}
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{has 0 operands for the 1 dynamic extents}}
  %t = texpr.let : memref<?xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{takes a memref with no layout map or memory space}}
  %t = texpr.let : memref<4xf32, 3>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{can be a ring only in shared memory}}
  %t = texpr.let reg ring 2 : memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{has 2 subscripts for a buffer of rank 1}}
  %v = texpr.view %a[0, 0] : memref<4xf32> -> f32
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{gives 'memref<2xf32>', not 'memref<3xf32>'}}
  %v = texpr.view %a[0 for 2] : memref<4xf32> -> memref<3xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{has the negative extent -2}}
  %v = texpr.view %a[0 for -2] : memref<4xf32> -> f32
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{writes 'index' to a buffer of 'f32'}}
  texpr.bind %a[0] = %n : index into memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{cannot combine with `sub`}}
  texpr.bind %a[0] sub %x : f32 into memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{cannot do `xor` in 'f32'}}
  texpr.bind %a[0] xor %x : f32 into memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{takes indices; to write a window}}
  texpr.bind %a[0 for 2] = %x : f32 into memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{`add` takes 2 operands, not 1}}
  %v = texpr.elemwise add %x : f32
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs operands of one type}}
  %v = texpr.elemwise add %x, %n : f32, index -> f32
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{cannot do `exp` in 'index'}}
  %v = texpr.elemwise exp %n : index
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{`select` needs an i1 condition, not 'f32'}}
  %v = texpr.elemwise select %x, %x, %x : f32
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{gives 'i1', not 'f32'}}
  %v = texpr.elemwise lt %x, %x : f32
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{cannot keep the bits of 'f32' in 'f16'}}
  %v = texpr.elemwise bitcast %x : f32 -> f16
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs positive choices}}
  %t = texpr.tile "T" in [0]
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{takes only buffers from a `texpr.let` with `ring`}}
  texpr.drain %a : memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  %r = texpr.let shared ring 2 : memref<4xf32>
  %s = texpr.let shared ring 3 : memref<4xf32>
  // expected-error @below {{takes rings of one depth, not 2 and 3}}
  texpr.drain %r, %s : memref<4xf32>, memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  %t = texpr.let (%n) : memref<?xf32>
  // expected-error @below {{takes only an argument of the function}}
  texpr.shape %t (%n) : memref<?xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs a multiple of 8 from 24 to 256, not 44}}
  texpr.registers 44
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{has a box of rank 2}}
  %m = texpr.tensor_map %a box [1, 4] swizzle 0 : memref<4xf32> -> vector<128xi8>
  return
}

// -----

func.func @f(%a: memref<4xf32>, %n: index, %x: f32) {
  // expected-error @below {{needs a swizzle of 0, 32, 64 or 128 bytes, not 16}}
  %m = texpr.tensor_map %a box [4] swizzle 16 : memref<4xf32> -> vector<128xi8>
  return
}
