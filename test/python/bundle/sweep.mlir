// Host code with one of everything, for
//   pub fn sweep(x: bf16[R, C], starts: i32[R + 1], alpha: f32, T: size, mut acc: f32[4]): (y: f32[R, C * 2])
module attributes {gpu.container_module} {
  gpu.binary @kernels [#gpu.object<#nvvm.target, "">]
  func.func @sweep(
      %R: index {texpr.name = "R", texpr.role = "extent", texpr.from = array<i64: 3, 0, 1>},
      %C: index {texpr.name = "C", texpr.role = "extent", texpr.from = array<i64: 2, 1, 0>},
      %x: memref<?x?xbf16> {texpr.name = "x", texpr.role = "in"} loc("some/where/sweep.texpr":1:14),
      %starts: memref<?xi32> {texpr.name = "starts", texpr.role = "in"},
      %alpha: f32 {texpr.name = "alpha", texpr.role = "in"},
      %T: index {texpr.name = "T", texpr.role = "size"},
      %acc: memref<4xf32> {texpr.name = "acc", texpr.role = "mut"},
      %y: memref<?x?xf32> {texpr.name = "y", texpr.role = "out"}) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c8 = arith.constant 8 : index
    %c128 = arith.constant 128 : index
    %c256 = arith.constant 256 : index
    %shared = arith.constant 65536 : i32
    %zero = arith.constant 0.0 : f32
    %rows = texpr.elemwise add %R, %c1 : index
    %wide = texpr.elemwise mul %C, %c2 : index
    texpr.shape %x (%R, %C) : memref<?x?xbf16>
    texpr.shape %starts (%rows) : memref<?xi32>
    texpr.shape %y (%R, %wide) : memref<?x?xf32>
    %map = texpr.tensor_map %x box [128, 64] swizzle 128 : memref<?x?xbf16> -> vector<128xi8>
    %square = texpr.elemwise mul %T, %T : index
    %bytes = texpr.elemwise mul %square, %c256 : index
    %most = texpr.elemwise max %bytes, %c256 : index
    texpr.reserve %bytes, %most
    %word = texpr.fault_word : memref<i32>
    %t = texpr.workspace at %c256 (%T) : memref<?xf32>
    %tiles = texpr.elemwise cdiv %R, %c128 : index
    %aligned = texpr.aligned %x, 16 : memref<?x?xbf16>
    scf.if %aligned {
      %count = texpr.multiprocessors
      %blocks = texpr.elemwise min %tiles, %count : index
      gpu.launch_func @kernels::@tiled blocks in (%blocks, %c1, %c1) threads in (%c256, %c1, %c1)
          dynamic_shared_memory_size %shared args(%map : vector<128xi8>, %y : memref<?x?xf32>, %alpha : f32)
    } else {
      gpu.launch_func @kernels::@plain blocks in (%tiles, %c1, %c1) threads in (%c128, %c1, %c1)
          args(%x : memref<?x?xbf16>, %R : index, %word : memref<i32>)
    }
    %positive = texpr.elemwise gt %alpha, %zero : f32 -> i1
    scf.if %positive {
      texpr.seq %k in 0 to %T step 2 {
        gpu.launch_func @kernels::@step blocks in (%c1, %c1, %c1) threads in (%c128, %c1, %c1)
            args(%t : memref<?xf32>, %acc : memref<4xf32>, %k : index, %positive : i1)
      }
    }
    %rest = texpr.elemwise rem %C, %c8 : index
    %whole = texpr.elemwise eq %rest, %c0 : index -> i1
    texpr.require %whole, "C % 8 == 0" loc("some/where/sweep.texpr":2:5)
    return
  } loc("some/where/sweep.texpr":1:8)
}
