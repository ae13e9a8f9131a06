// RUN: texpr-opt --pass-pipeline='builtin.module(func.func(texpr-expand-fills),cse)' < %s -o %t && FileCheck %s < %t
// RUN: texpr-opt %s --texpr-expand-fills --cse --mlir-print-ir-after-all 2>&1 >/dev/null | FileCheck %s --check-prefix=DUMP
// RUN: not texpr-opt %s --no-such-pass 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not texpr-opt %s.missing 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: not texpr-opt %s --verify-diagnostics 2>&1 | FileCheck %s --check-prefix=UNMET

// CHECK: texpr.par
// DUMP: IR Dump After texpr-expand-fills
// DUMP: IR Dump After CSE
// UNKNOWN: no-such-pass
// MISSING: cannot read {{.*}}: No such file or directory
// UNMET: expected error "never" was not produced
func.func @f(%y: memref<4xf32>, %x: f32) { // expected-error {{never}}
  texpr.bind %y[] = %x : f32 into memref<4xf32>
  return
}
