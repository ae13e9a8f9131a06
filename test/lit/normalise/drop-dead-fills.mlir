// RUN: texpr-opt %s --texpr-drop-dead-fills | FileCheck %s

// CHECK-LABEL: func.func @tiles_that_cover_it
// CHECK-NOT: texpr.bind %arg1[] =
// CHECK: return
func.func @tiles_that_cover_it(%N: index, %y: memref<?xf32>, %x: f32) {
  texpr.shape %y (%N) : memref<?xf32>
  texpr.bind %y[] = %x : f32 into memref<?xf32>
  %T = arith.constant 8 : index
  %n = texpr.elemwise cdiv %N, %T : index
  texpr.par (%t, %i) in (%n, 8) {
    %first = texpr.elemwise mul %t, %T : index
    %at = texpr.elemwise add %first, %i : index
    texpr.bind %y[%at pad] = %x : f32 into memref<?xf32>
  }
  return
}

// CHECK-LABEL: func.func @one_element_short_read_first_or_under_a_condition
// CHECK-COUNT-3: texpr.bind %arg{{.}}[] =
func.func @one_element_short_read_first_or_under_a_condition(
    %a: memref<8xf32>, %b: memref<8xf32>, %c: memref<8xf32>, %x: f32, %maybe: i1) {
  texpr.bind %a[] = %x : f32 into memref<8xf32>
  texpr.bind %b[] = %x : f32 into memref<8xf32>
  texpr.bind %c[] = %x : f32 into memref<8xf32>
  texpr.par (%i) in (7) { texpr.bind %a[%i] = %x : f32 into memref<8xf32> }
  texpr.par (%i) in (8) { texpr.bind %b[%i] add %x : f32 into memref<8xf32> }
  texpr.par (%i) in (8) { scf.if %maybe { texpr.bind %c[%i] = %x : f32 into memref<8xf32> } }
  return
}
