// RUN: texpr-opt %s --texpr-check-instructions --split-input-file --verify-diagnostics

func.func @f(%x: memref<4xf32>, %y: memref<4xf32>) {
  texpr.par grid () in () threads 32 {
    // expected-error @below {{`cuda.cp_async` cannot take these operands}}
    texpr.instruction "cp_async" (%y, %x) writes [0] : (memref<4xf32>, memref<4xf32>) -> ()
  }
  return
}
