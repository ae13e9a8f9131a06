// RUN: texpr-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{takes 2 inputs, not 1}}
  %c = texpr.matmul ins(%a : tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs either a memref in `outs` or a tensor result}}
  texpr.copy ins(%a : tensor<4x8xf32>)
  return
}

// -----

func.func @f(%a: memref<4x8xf32>) {
  // expected-error @below {{needs either a memref in `outs` or a tensor result}}
  %c = texpr.copy ins(%a : memref<4x8xf32>) outs(%a : memref<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{the type in `outs`, not 'tensor<?x8xf32>'}}
  %c = texpr.copy ins(%a : tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%a: memref<4x8xf32>) {
  // expected-error @below {{has no combining operator to `accumulate` with}}
  texpr.copy ins(%a : memref<4x8xf32>) outs(%a : memref<4x8xf32>) accumulate
  return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{needs `outs` for the values that it combines with}}
  %c = texpr.sum_all ins(%a : tensor<8xf32>) accumulate -> tensor<f32>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{needs `outs` for the dynamic extents of 'tensor<?xf32>'}}
  %c = texpr.fill ins(%x : f32) -> tensor<?xf32>
  return
}

// -----

func.func @f(%a: memref<8xf32, 3>) {
  // expected-error @below {{takes a memref with no layout map or memory space}}
  %c = texpr.copy ins(%a : memref<8xf32, 3>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %v: tensor<8xf32>) {
  // expected-error @below {{needs `B` of rank 2, not 'tensor<8xf32>'}}
  %c = texpr.matmul ins(%a, %v : tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: tensor<8xf32>) {
  // expected-error @below {{needs `A` of rank 2 or more}}
  %c = texpr.transpose ins(%v : tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %v: tensor<8xf32>) {
  // expected-error @below {{needs `B` of rank 2, to go with `A`}}
  %c = texpr.add ins(%a, %v : tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{index `k` has extent 4 in `B` but 8 in `A`}}
  %c = texpr.matmul ins(%a, %a : tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: tensor<8xf32>) {
  // expected-error @below {{index `...` has extent 9 in `B` but 8 in `A`}}
  %c = texpr.copy ins(%v : tensor<8xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @f(%v: tensor<8xf32>, %w: tensor<3xf32>) {
  // expected-error @below {{reads `I` as far as 8 in a dimension of extent 8}}
  %c = texpr.conv1d ins(%v, %w : tensor<8xf32>, tensor<3xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{gives index `x` extent 4, but the result has 3}}
  %c = texpr.max_pool2d ins(%a : tensor<4x8xf32>) -> tensor<2x3xf32>
  return
}
