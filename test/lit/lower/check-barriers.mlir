// RUN: texpr-opt %s --texpr-check-barriers --split-input-file --verify-diagnostics

func.func @f() {
  texpr.par grid () in () threads 64 {
    texpr.par thread (%t) in (64) {
      texpr.barrier
      texpr.seq %k in 0 to %t {
        // expected-error @below {{only some threads of the block may reach this}}
        texpr.barrier
      }
    }
  }
  return
}
