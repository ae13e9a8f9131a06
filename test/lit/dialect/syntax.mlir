// Every op prints as it was written, and what is printed parses.
// RUN: texpr-opt %s | texpr-opt | FileCheck %s

// CHECK-LABEL: func.func @language
func.func @language(%N: index, %a: memref<?x4xf32>, %h: memref<4xui8>, %wall: f32, %one: i32) {
  // CHECK: texpr.shape %arg1 (%arg0) : memref<?x4xf32>
  texpr.shape %a (%N) : memref<?x4xf32>
  // CHECK: texpr.tile "Tn" in [64, 128]
  %Tn = texpr.tile "Tn" in [64, 128]
  // CHECK: %[[FITS:.*]] = texpr.elemwise le %{{.*}}, %arg0 : index -> i1
  // CHECK: texpr.require %[[FITS]], "Tn <= N"
  %fits = texpr.elemwise le %Tn, %N : index -> i1
  texpr.require %fits, "Tn <= N"
  // CHECK: %t = texpr.let (%arg0) : memref<?x4xf32>
  // CHECK: texpr.bind %t[] = %arg3 : f32 into memref<?x4xf32>
  %t = texpr.let (%N) : memref<?x4xf32>
  texpr.bind %t[] = %wall : f32 into memref<?x4xf32>
  // CHECK: texpr.par (%i, %j) in (%arg0, 4) {
  texpr.par (%i, %j) in (%N, 4) {
    // CHECK: texpr.view %arg1[%i, %j check] : memref<?x4xf32> -> f32
    %x = texpr.view %a[%i, %j check] : memref<?x4xf32> -> f32
    // CHECK: texpr.view %arg1[%i, -1 for 6 pad] else %arg3 : memref<?x4xf32> -> memref<6xf32>
    %w = texpr.view %a[%i, -1 for 6 pad] else %wall : memref<?x4xf32> -> memref<6xf32>
    %done = texpr.let reg : memref<i1>
    // CHECK: texpr.seq %k in 1 to %arg0 step 2 until %done {
    texpr.seq %k in 1 to %N step 2 until %done {
      // CHECK: texpr.elemwise select %{{.*}} : i1, f32, f32 -> f32
      %m = texpr.elemwise select %fits, %x, %wall : i1, f32, f32 -> f32
      // CHECK: texpr.bind %arg2[%k check] add %arg4 atomic : i32 into memref<4xui8>
      texpr.bind %h[%k check] add %one atomic : i32 into memref<4xui8>
    }
  }
  return
}

// CHECK-LABEL: func.func @schedule
func.func @schedule(%a: memref<64x64xbf16>) {
  // CHECK: texpr.aligned %arg0, 16 : memref<64x64xbf16>
  %ok = texpr.aligned %a, 16 : memref<64x64xbf16>
  %n = texpr.multiprocessors
  // CHECK: texpr.par grid (%block) in (%{{.*}}) threads 256 {
  texpr.par grid (%block) in (%n) threads 256 {
    // CHECK: %at = texpr.let shared ring 4 layout "[8:8@mem] [8:1@mem]" offset 1024 : memref<8x8xbf16>
    %at = texpr.let shared ring 4 layout "[8:8@mem] [8:1@mem]" offset 1024 : memref<8x8xbf16>
    // CHECK: texpr.par warpgroup (%role) in (2) {
    // CHECK-NEXT: texpr.registers 40
    // CHECK-NEXT: texpr.produce %at : memref<8x8xbf16> {
    // CHECK: texpr.consume %at overlap : memref<8x8xbf16> {
    // CHECK: texpr.drain %at : memref<8x8xbf16>
    // CHECK-NEXT: texpr.barrier proxy
    texpr.par warpgroup (%role) in (2) {
      texpr.registers 40
      texpr.produce %at : memref<8x8xbf16> {}
      texpr.consume %at overlap : memref<8x8xbf16> {}
      texpr.drain %at : memref<8x8xbf16>
      texpr.barrier proxy
    }
  }
  return
}
