module attributes {texpr.version = 1 : i64} {
  module attributes {texpr.arch = "sm_80"} {
    func.func @product(%arg0: index {texpr.from = array<i64: 3, 0, 0>, texpr.name = "M", texpr.role = "extent"}, %arg1: index {texpr.from = array<i64: 3, 1, 0>, texpr.name = "K", texpr.role = "extent"}, %arg2: index {texpr.from = array<i64: 4, 1, 0>, texpr.name = "N", texpr.role = "extent"}, %arg3: memref<?x?xbf16> {texpr.name = "a", texpr.role = "in"}, %arg4: memref<?x?xbf16> {texpr.name = "b", texpr.role = "in"}, %arg5: memref<?x?xbf16> {texpr.label = "c", texpr.name = "out", texpr.role = "out"}) {
      texpr.shape %arg3 (%arg0, %arg1) : memref<?x?xbf16>
      texpr.shape %arg4 (%arg1, %arg2) : memref<?x?xbf16>
      texpr.shape %arg5 (%arg0, %arg2) : memref<?x?xbf16>
      %c128 = arith.constant 128 : index
      %0 = texpr.elemwise cdiv %arg0, %c128 : index
      %1 = texpr.elemwise cdiv %arg2, %c128 : index
      texpr.par grid (%row, %column) in (%0, %1) threads 256 {
        %2 = texpr.elemwise mul %row, %c128 : index
        %3 = texpr.elemwise mul %column, %c128 : index
        %c_acc = texpr.let reg : memref<128x128xf32>
        linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%c_acc : memref<128x128xf32>) {
        ^bb0(%out: f32):
          %cst = arith.constant 0.000000e+00 : f32
          linalg.yield %cst : f32
        }
        %c16 = arith.constant 16 : index
        %4 = texpr.elemwise cdiv %arg1, %c16 : index
        texpr.seq %k in 0 to %4 {
          %6 = texpr.elemwise mul %k, %c16 : index
          %7 = texpr.view %arg3[%2 for 128 pad, %6 for 16 pad] : memref<?x?xbf16> -> memref<128x16xbf16>
          %8 = texpr.view %arg4[%6 for 16 pad, %3 for 128 pad] : memref<?x?xbf16> -> memref<16x128xbf16>
          %a_tile = texpr.let shared : memref<128x16xbf16>
          linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%7 : memref<128x16xbf16>) outs(%a_tile : memref<128x16xbf16>) {
          ^bb0(%in: bf16, %out: bf16):
            linalg.yield %in : bf16
          }
          %b_tile = texpr.let shared : memref<16x128xbf16>
          linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%8 : memref<16x128xbf16>) outs(%b_tile : memref<16x128xbf16>) {
          ^bb0(%in: bf16, %out: bf16):
            linalg.yield %in : bf16
          }
          linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%a_tile, %b_tile : memref<128x16xbf16>, memref<16x128xbf16>) outs(%c_acc : memref<128x128xf32>) {
          ^bb0(%in: bf16, %in_0: bf16, %out: f32):
            %9 = texpr.elemwise cast %in : bf16 -> f32
            %10 = texpr.elemwise cast %in_0 : bf16 -> f32
            %11 = texpr.elemwise mul %9, %10 : f32
            %12 = texpr.elemwise add %out, %11 : f32
            linalg.yield %12 : f32
          }
        }
        %5 = texpr.view %arg5[%2 for 128 pad, %3 for 128 pad] : memref<?x?xbf16> -> memref<128x128xbf16>
        linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%c_acc : memref<128x128xf32>) outs(%5 : memref<128x128xbf16>) {
        ^bb0(%in: f32, %out: bf16):
          %6 = texpr.elemwise cast %in : f32 -> bf16
          linalg.yield %6 : bf16
        }
      }
      return
    }
  }
  module attributes {texpr.arch = "sm_90a"} {
    func.func @product(%arg0: index {texpr.from = array<i64: 3, 0, 0>, texpr.name = "M", texpr.role = "extent"}, %arg1: index {texpr.from = array<i64: 3, 1, 0>, texpr.name = "K", texpr.role = "extent"}, %arg2: index {texpr.from = array<i64: 4, 1, 0>, texpr.name = "N", texpr.role = "extent"}, %arg3: memref<?x?xbf16> {texpr.name = "a", texpr.role = "in"}, %arg4: memref<?x?xbf16> {texpr.name = "b", texpr.role = "in"}, %arg5: memref<?x?xbf16> {texpr.label = "c", texpr.name = "out", texpr.role = "out"}) {
      texpr.shape %arg3 (%arg0, %arg1) : memref<?x?xbf16>
      texpr.shape %arg4 (%arg1, %arg2) : memref<?x?xbf16>
      texpr.shape %arg5 (%arg0, %arg2) : memref<?x?xbf16>
      %c128 = arith.constant 128 : index
      %0 = texpr.elemwise cdiv %arg0, %c128 : index
      %c256 = arith.constant 256 : index
      %1 = texpr.elemwise cdiv %arg2, %c256 : index
      %2 = texpr.aligned %arg3, 16 : memref<?x?xbf16>
      %3 = texpr.aligned %arg4, 16 : memref<?x?xbf16>
      %4 = texpr.aligned %arg5, 16 : memref<?x?xbf16>
      %c8 = arith.constant 8 : index
      %5 = texpr.elemwise rem %arg1, %c8 : index
      %c0 = arith.constant 0 : index
      %6 = texpr.elemwise eq %5, %c0 : index -> i1
      %7 = texpr.elemwise rem %arg2, %c8 : index
      %8 = texpr.elemwise eq %7, %c0 : index -> i1
      %c1 = arith.constant 1 : index
      %9 = texpr.elemwise ge %arg0, %c1 : index -> i1
      %c1073741824 = arith.constant 1073741824 : index
      %10 = texpr.elemwise le %arg0, %c1073741824 : index -> i1
      %11 = texpr.elemwise ge %arg1, %c1 : index -> i1
      %12 = texpr.elemwise le %arg1, %c1073741824 : index -> i1
      %13 = texpr.elemwise ge %arg2, %c1 : index -> i1
      %14 = texpr.elemwise le %arg2, %c1073741824 : index -> i1
      %15 = texpr.elemwise mul %0, %1 : index
      %16 = texpr.elemwise le %15, %c1073741824 : index -> i1
      %17 = texpr.elemwise and %2, %3 : i1
      %18 = texpr.elemwise and %17, %4 : i1
      %19 = texpr.elemwise and %18, %6 : i1
      %20 = texpr.elemwise and %19, %8 : i1
      %21 = texpr.elemwise and %20, %9 : i1
      %22 = texpr.elemwise and %21, %10 : i1
      %23 = texpr.elemwise and %22, %11 : i1
      %24 = texpr.elemwise and %23, %12 : i1
      %25 = texpr.elemwise and %24, %13 : i1
      %26 = texpr.elemwise and %25, %14 : i1
      %27 = texpr.elemwise and %26, %16 : i1
      scf.if %27 {
        %28 = texpr.multiprocessors
        %29 = texpr.elemwise min %15, %28 : index
        texpr.par grid (%block) in (%29) threads 384 {
          %a_tile = texpr.let shared ring 4 : memref<128x64xbf16>
          %b_tile = texpr.let shared ring 4 : memref<64x256xbf16>
          texpr.par warpgroup (%role) in (3) {
            %c2 = arith.constant 2 : index
            %30 = texpr.elemwise lt %role, %c2 : index -> i1
            scf.if %30 {
              texpr.registers 232
              %c_stage = texpr.let shared ring 2 : memref<64x64xbf16>
              texpr.seq %tile in %block to %15 step %29 {
                %c16 = arith.constant 16 : index
                %31 = texpr.elemwise mul %1, %c16 : index
                %32 = texpr.elemwise div %tile, %31 : index
                %33 = texpr.elemwise mul %32, %c16 : index
                %34 = texpr.elemwise rem %tile, %31 : index
                %35 = texpr.elemwise sub %0, %33 : index
                %36 = texpr.elemwise min %35, %c16 : index
                %37 = texpr.elemwise max %36, %c1 : index
                %38 = texpr.elemwise rem %34, %37 : index
                %39 = texpr.elemwise add %33, %38 : index
                %40 = texpr.elemwise div %34, %37 : index
                %41 = texpr.elemwise sub %0, %c1 : index
                %42 = texpr.elemwise min %39, %41 : index
                %43 = texpr.elemwise sub %1, %c1 : index
                %44 = texpr.elemwise min %40, %43 : index
                %45 = texpr.elemwise mul %42, %c128 : index
                %46 = texpr.elemwise mul %44, %c256 : index
                %c_acc = texpr.let reg : memref<64x256xf32>
                linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%c_acc : memref<64x256xf32>) {
                ^bb0(%out: f32):
                  %cst = arith.constant 0.000000e+00 : f32
                  linalg.yield %cst : f32
                }
                %c64 = arith.constant 64 : index
                %47 = texpr.elemwise cdiv %arg1, %c64 : index
                texpr.seq %k in 0 to %47 {
                  texpr.consume %a_tile, %b_tile overlap : memref<128x64xbf16>, memref<64x256xbf16> {
                    %48 = texpr.elemwise mul %role, %c64 : index
                    %49 = texpr.view %a_tile[%48 for 64, 0 for 64] : memref<128x64xbf16> -> memref<64x64xbf16>
                    linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%49, %b_tile : memref<64x64xbf16>, memref<64x256xbf16>) outs(%c_acc : memref<64x256xf32>) {
                    ^bb0(%in: bf16, %in_0: bf16, %out: f32):
                      %50 = texpr.elemwise cast %in : bf16 -> f32
                      %51 = texpr.elemwise cast %in_0 : bf16 -> f32
                      %52 = texpr.elemwise mul %50, %51 : f32
                      %53 = texpr.elemwise add %out, %52 : f32
                      linalg.yield %53 : f32
                    }
                  }
                }
                texpr.drain %a_tile, %b_tile : memref<128x64xbf16>, memref<64x256xbf16>
                texpr.seq %panel in 0 to 4 unroll {
                  %48 = texpr.elemwise mul %panel, %c64 : index
                  texpr.produce %c_stage : memref<64x64xbf16> {
                    %49 = texpr.view %c_acc[0 for 64, %48 for 64] : memref<64x256xf32> -> memref<64x64xf32>
                    linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%49 : memref<64x64xf32>) outs(%c_stage : memref<64x64xbf16>) {
                    ^bb0(%in: f32, %out: bf16):
                      %50 = texpr.elemwise cast %in : f32 -> bf16
                      linalg.yield %50 : bf16
                    }
                  }
                  texpr.consume %c_stage : memref<64x64xbf16> {
                    %49 = texpr.elemwise add %46, %48 : index
                    %50 = texpr.elemwise mul %role, %c64 : index
                    %51 = texpr.elemwise add %45, %50 : index
                    %52 = texpr.view %arg5[%51 for 64 pad, %49 for 64 pad] : memref<?x?xbf16> -> memref<64x64xbf16>
                    linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%c_stage : memref<64x64xbf16>) outs(%52 : memref<64x64xbf16>) {
                    ^bb0(%in: bf16, %out: bf16):
                      linalg.yield %in : bf16
                    }
                  }
                }
              }
            } else {
              texpr.registers 40
              texpr.seq %tile in %block to %15 step %29 {
                %c16 = arith.constant 16 : index
                %31 = texpr.elemwise mul %1, %c16 : index
                %32 = texpr.elemwise div %tile, %31 : index
                %33 = texpr.elemwise mul %32, %c16 : index
                %34 = texpr.elemwise rem %tile, %31 : index
                %35 = texpr.elemwise sub %0, %33 : index
                %36 = texpr.elemwise min %35, %c16 : index
                %37 = texpr.elemwise max %36, %c1 : index
                %38 = texpr.elemwise rem %34, %37 : index
                %39 = texpr.elemwise add %33, %38 : index
                %40 = texpr.elemwise div %34, %37 : index
                %41 = texpr.elemwise sub %0, %c1 : index
                %42 = texpr.elemwise min %39, %41 : index
                %43 = texpr.elemwise sub %1, %c1 : index
                %44 = texpr.elemwise min %40, %43 : index
                %45 = texpr.elemwise mul %42, %c128 : index
                %46 = texpr.elemwise mul %44, %c256 : index
                %c64 = arith.constant 64 : index
                %47 = texpr.elemwise cdiv %arg1, %c64 : index
                texpr.seq %k in 0 to %47 {
                  %48 = texpr.elemwise mul %k, %c64 : index
                  %49 = texpr.view %arg3[%45 for 128 pad, %48 for 64 pad] : memref<?x?xbf16> -> memref<128x64xbf16>
                  %50 = texpr.view %arg4[%48 for 64 pad, %46 for 256 pad] : memref<?x?xbf16> -> memref<64x256xbf16>
                  texpr.produce %a_tile, %b_tile : memref<128x64xbf16>, memref<64x256xbf16> {
                    linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%49 : memref<128x64xbf16>) outs(%a_tile : memref<128x64xbf16>) {
                    ^bb0(%in: bf16, %out: bf16):
                      linalg.yield %in : bf16
                    }
                    linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%50 : memref<64x256xbf16>) outs(%b_tile : memref<64x256xbf16>) {
                    ^bb0(%in: bf16, %out: bf16):
                      linalg.yield %in : bf16
                    }
                  }
                }
              }
            }
          }
        }
      } else {
        texpr.par grid (%row, %column) in (%0, %1) threads 256 {
          %28 = texpr.elemwise mul %row, %c128 : index
          %29 = texpr.elemwise mul %column, %c256 : index
          %c_acc = texpr.let reg : memref<128x256xf32>
          linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%c_acc : memref<128x256xf32>) {
          ^bb0(%out: f32):
            %cst = arith.constant 0.000000e+00 : f32
            linalg.yield %cst : f32
          }
          %c64 = arith.constant 64 : index
          %30 = texpr.elemwise cdiv %arg1, %c64 : index
          texpr.seq %k in 0 to %30 {
            %32 = texpr.elemwise mul %k, %c64 : index
            %33 = texpr.view %arg3[%28 for 128 pad, %32 for 64 pad] : memref<?x?xbf16> -> memref<128x64xbf16>
            %34 = texpr.view %arg4[%32 for 64 pad, %29 for 256 pad] : memref<?x?xbf16> -> memref<64x256xbf16>
            %a_tile = texpr.let shared : memref<128x64xbf16>
            linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%33 : memref<128x64xbf16>) outs(%a_tile : memref<128x64xbf16>) {
            ^bb0(%in: bf16, %out: bf16):
              linalg.yield %in : bf16
            }
            %b_tile = texpr.let shared : memref<64x256xbf16>
            linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%34 : memref<64x256xbf16>) outs(%b_tile : memref<64x256xbf16>) {
            ^bb0(%in: bf16, %out: bf16):
              linalg.yield %in : bf16
            }
            linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%a_tile, %b_tile : memref<128x64xbf16>, memref<64x256xbf16>) outs(%c_acc : memref<128x256xf32>) {
            ^bb0(%in: bf16, %in_0: bf16, %out: f32):
              %35 = texpr.elemwise cast %in : bf16 -> f32
              %36 = texpr.elemwise cast %in_0 : bf16 -> f32
              %37 = texpr.elemwise mul %35, %36 : f32
              %38 = texpr.elemwise add %out, %37 : f32
              linalg.yield %38 : f32
            }
          }
          %31 = texpr.view %arg5[%28 for 128 pad, %29 for 256 pad] : memref<?x?xbf16> -> memref<128x256xbf16>
          %c_stage = texpr.let shared : memref<128x256xbf16>
          linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%c_acc : memref<128x256xf32>) outs(%c_stage : memref<128x256xbf16>) {
          ^bb0(%in: f32, %out: bf16):
            %32 = texpr.elemwise cast %in : f32 -> bf16
            linalg.yield %32 : bf16
          }
          linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%c_stage : memref<128x256xbf16>) outs(%31 : memref<128x256xbf16>) {
          ^bb0(%in: bf16, %out: bf16):
            linalg.yield %in : bf16
          }
        }
      }
      return
    }
  }
}
