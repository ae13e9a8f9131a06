// RUN: texpr-opt %s --split-input-file --verify-diagnostics --texpr-prepare-stage --texpr-validate

func.func @f(%v: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{`math.asinh` is not supported}}
  %r = math.asinh %v : tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%v: tensor<4x8xf32>, %s: tensor<1xi32>) -> tensor<32xf32> {
  // expected-error @below {{`tensor.reshape` is not supported}}
  %r = tensor.reshape %v(%s) : (tensor<4x8xf32>, tensor<1xi32>) -> tensor<32xf32>
  return %r : tensor<32xf32>
}

// -----

func.func @f(%v: tensor<8xf32>, %n: index) -> tensor<8xf32> {
  // expected-error @below {{`scf.for` is not supported on tensors}}
  %r = scf.for %i = %n to %n step %n iter_args(%x = %v) -> tensor<8xf32> {
    %y = texpr.add ins(%x, %x : tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
    scf.yield %y : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// -----

// expected-error @below {{`f` takes or gives tensor<*xf32>, which is not supported}}
func.func @f(%v: tensor<*xf32>) {
  return
}

// -----

func.func @f(%v: tensor<8xi8>) -> tensor<8xi8> {
  // expected-error @below {{`arith.trunci` gives tensor<8xi3>, which is not supported}}
  %n = arith.trunci %v : tensor<8xi8> to tensor<8xi3>
  %r = arith.extsi %n : tensor<8xi3> to tensor<8xi8>
  return %r : tensor<8xi8>
}

// -----

func.func @f(%v: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{`f` is recursive}}
  %r = call @f(%v) : (tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func private @g(tensor<8xf32>) -> tensor<8xf32>
func.func @f(%v: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{`func.call` needs `g` to have a body of one block}}
  %r = call @g(%v) : (tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%v: tensor<index>) -> tensor<?xf32> {
  %n = tensor.extract %v[] : tensor<index>
  // expected-error @below {{`tensor.empty` is not supported with an extent that depends on data}}
  %r = tensor.empty(%n) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @f(%v: tensor<8xf32>) -> tensor<9xf32> {
  %d = texpr.copy ins(%v : tensor<8xf32>) -> tensor<?xf32>
  // expected-error @below {{`tensor.cast` needs the extents 8 and 9 to be equal}}
  %r = tensor.cast %d : tensor<?xf32> to tensor<9xf32>
  return %r : tensor<9xf32>
}

// -----

func.func @f() -> tensor<8xf32> {
  // expected-error @below {{`arith.constant` of a tensor is supported only with `dense<...>`}}
  %r = arith.constant dense_resource<weights> : tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%v: tensor<?x?xf32>, %n: index) -> index {
  // expected-error @below {{`tensor.dim` is supported only with a constant dimension below 2}}
  %r = tensor.dim %v, %n : tensor<?x?xf32>
  return %r : index
}

// -----

func.func @f(%v: tensor<i1>) {
  %ok = tensor.extract %v[] : tensor<i1>
  // expected-error @below {{`cf.assert` is supported only on sizes}}
  cf.assert %ok, "no"
  return
}

// -----

func.func @f(%x: f32) -> f32 {
  // expected-error @below {{`cf.br` is not supported}}
  cf.br ^next
^next:
  return %x : f32
}

// -----

func.func @f(%a: memref<?xf32>, %n: index) {
  // expected-error @below {{`memref.alloc` is not supported}}
  %t = memref.alloc(%n) : memref<?xf32>
  linalg.copy ins(%a : memref<?xf32>) outs(%t : memref<?xf32>)
  return
}
