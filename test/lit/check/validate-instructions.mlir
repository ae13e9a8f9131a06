// RUN: texpr-opt %s --texpr-validate-instructions --split-input-file --verify-diagnostics

func.func @f(%v: f32, %count: memref<i32>) {
  texpr.par grid () in () threads 32 {
    // expected-error @below {{there is no instruction `teleport`}}
    texpr.instruction "teleport" () : () -> ()
  }
  return
}

// -----

func.func @f(%v: f32, %count: memref<i32>) {
  texpr.par grid () in () threads 32 {
    // expected-error @below {{takes 2 operands, not 1}}
    %w = texpr.instruction "shfl" (%v) : (f32) -> f32
  }
  return
}

// -----

func.func @f(%v: f32, %count: memref<i32>) {
  texpr.par grid () in () threads 32 {
    // expected-error @below {{operand 2 of `cuda.atomic_add` must be}}
    %w = texpr.instruction "atomic_add" (%count, %v) writes [0] : (memref<i32>, f32) -> i32
  }
  return
}

// -----

func.func @f(%v: f32, %count: memref<i32>) {
  texpr.par grid () in () threads 32 {
    // expected-error @below {{a thread can end only in a `@thread` loop}}
    texpr.exit
  }
  return
}
