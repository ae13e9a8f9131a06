// MLIR's own passes know what our ops read and write.
// RUN: texpr-opt %s --cse | FileCheck %s

// CHECK-LABEL: func.func @a_read_is_reused_until_a_write
// CHECK-NEXT: %[[X:.*]] = texpr.view
// CHECK-NEXT: texpr.bind %arg0[1] = %[[X]]
// CHECK-NEXT: %[[Z:.*]] = texpr.view
// CHECK-NEXT: texpr.bind %arg0[2] = %[[Z]]
func.func @a_read_is_reused_until_a_write(%a: memref<4xf32>) {
  %x = texpr.view %a[0] : memref<4xf32> -> f32
  %y = texpr.view %a[0] : memref<4xf32> -> f32
  texpr.bind %a[1] = %y : f32 into memref<4xf32>
  %z = texpr.view %a[0] : memref<4xf32> -> f32
  texpr.bind %a[2] = %z : f32 into memref<4xf32>
  return
}

// CHECK-LABEL: func.func @buffers_stay_apart_and_an_idle_loop_goes
// CHECK-COUNT-2: texpr.let
// CHECK-NOT: texpr.par
func.func @buffers_stay_apart_and_an_idle_loop_goes(%x: f32) {
  %s = texpr.let : memref<f32>
  %t = texpr.let : memref<f32>
  texpr.bind %s[] = %x : f32 into memref<f32>
  texpr.bind %t[] = %x : f32 into memref<f32>
  texpr.par (%i) in (4) { %y = texpr.view %s[] : memref<f32> -> f32 }
  return
}
