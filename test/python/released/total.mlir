module attributes {texpr.version = 1 : i64} {
  module attributes {texpr.arch = "sm_80"} {
    func.func @total(%arg0: index {texpr.from = array<i64: 1, 0, 0>, texpr.name = "N", texpr.role = "extent"}, %arg1: memref<?xf32> {texpr.name = "x", texpr.role = "in"}, %arg2: memref<f32> {texpr.label = "s", texpr.name = "out", texpr.role = "out"}) {
      texpr.shape %arg1 (%arg0) : memref<?xf32>
      %cst = arith.constant 0.000000e+00 : f32
      %s_acc = texpr.let global : memref<f32>
      texpr.par grid_threads () in () threads 32 {
        texpr.bind %s_acc[] = %cst : f32 into memref<f32>
      }
      %c4096 = arith.constant 4096 : index
      %0 = texpr.elemwise cdiv %arg0, %c4096 : index
      %c512 = arith.constant 512 : index
      %1 = texpr.elemwise min %0, %c512 : index
      %2 = texpr.elemwise cdiv %arg0, %1 : index
      %c256 = arith.constant 256 : index
      %3 = texpr.elemwise cdiv %2, %c256 : index
      %4 = texpr.elemwise mul %3, %c256 : index
      %sums = texpr.let global : memref<512xf32>
      texpr.par grid (%block) in (%1) threads 256 {
        %5 = texpr.elemwise mul %block, %4 : index
        %c0 = arith.constant 0 : index
        %6 = texpr.elemwise max %5, %c0 : index
        %7 = texpr.elemwise add %6, %4 : index
        %8 = texpr.elemwise min %7, %arg0 : index
        %sum = texpr.let reg : memref<f32>
        texpr.bind %sum[] = %cst : f32 into memref<f32>
        %9 = texpr.elemwise sub %8, %6 : index
        %10 = texpr.elemwise max %9, %c0 : index
        %sums_0 = texpr.let shared : memref<256xf32>
        texpr.par thread (%thread) in (256) {
          %sum_1 = texpr.let reg : memref<f32>
          texpr.bind %sum_1[] = %cst : f32 into memref<f32>
          texpr.seq %term in %thread to %10 step 256 {
            %44 = texpr.elemwise add %term, %6 : index
            %45 = texpr.view %arg1[%44] : memref<?xf32> -> f32
            texpr.bind %sum_1[] add %45 : f32 into memref<f32>
          }
          %43 = texpr.view %sum_1[] : memref<f32> -> f32
          texpr.bind %sums_0[%thread] = %43 : f32 into memref<256xf32>
        }
        texpr.par thread (%thread) in (16) {
          %c16 = arith.constant 16 : index
          %43 = texpr.elemwise add %thread, %c16 : index
          %c32 = arith.constant 32 : index
          %44 = texpr.elemwise add %thread, %c32 : index
          %c48 = arith.constant 48 : index
          %45 = texpr.elemwise add %thread, %c48 : index
          %c64 = arith.constant 64 : index
          %46 = texpr.elemwise add %thread, %c64 : index
          %c80 = arith.constant 80 : index
          %47 = texpr.elemwise add %thread, %c80 : index
          %c96 = arith.constant 96 : index
          %48 = texpr.elemwise add %thread, %c96 : index
          %c112 = arith.constant 112 : index
          %49 = texpr.elemwise add %thread, %c112 : index
          %c128 = arith.constant 128 : index
          %50 = texpr.elemwise add %thread, %c128 : index
          %c144 = arith.constant 144 : index
          %51 = texpr.elemwise add %thread, %c144 : index
          %c160 = arith.constant 160 : index
          %52 = texpr.elemwise add %thread, %c160 : index
          %c176 = arith.constant 176 : index
          %53 = texpr.elemwise add %thread, %c176 : index
          %c192 = arith.constant 192 : index
          %54 = texpr.elemwise add %thread, %c192 : index
          %c208 = arith.constant 208 : index
          %55 = texpr.elemwise add %thread, %c208 : index
          %c224 = arith.constant 224 : index
          %56 = texpr.elemwise add %thread, %c224 : index
          %c240 = arith.constant 240 : index
          %57 = texpr.elemwise add %thread, %c240 : index
          %58 = texpr.view %sums_0[%thread] : memref<256xf32> -> f32
          %59 = texpr.view %sums_0[%43] : memref<256xf32> -> f32
          %60 = texpr.view %sums_0[%44] : memref<256xf32> -> f32
          %61 = texpr.view %sums_0[%45] : memref<256xf32> -> f32
          %62 = texpr.view %sums_0[%46] : memref<256xf32> -> f32
          %63 = texpr.view %sums_0[%47] : memref<256xf32> -> f32
          %64 = texpr.view %sums_0[%48] : memref<256xf32> -> f32
          %65 = texpr.view %sums_0[%49] : memref<256xf32> -> f32
          %66 = texpr.view %sums_0[%50] : memref<256xf32> -> f32
          %67 = texpr.view %sums_0[%51] : memref<256xf32> -> f32
          %68 = texpr.view %sums_0[%52] : memref<256xf32> -> f32
          %69 = texpr.view %sums_0[%53] : memref<256xf32> -> f32
          %70 = texpr.view %sums_0[%54] : memref<256xf32> -> f32
          %71 = texpr.view %sums_0[%55] : memref<256xf32> -> f32
          %72 = texpr.view %sums_0[%56] : memref<256xf32> -> f32
          %73 = texpr.view %sums_0[%57] : memref<256xf32> -> f32
          %74 = texpr.elemwise add %58, %59 : f32
          %75 = texpr.elemwise add %60, %61 : f32
          %76 = texpr.elemwise add %62, %63 : f32
          %77 = texpr.elemwise add %64, %65 : f32
          %78 = texpr.elemwise add %66, %67 : f32
          %79 = texpr.elemwise add %68, %69 : f32
          %80 = texpr.elemwise add %70, %71 : f32
          %81 = texpr.elemwise add %72, %73 : f32
          %82 = texpr.elemwise add %74, %75 : f32
          %83 = texpr.elemwise add %76, %77 : f32
          %84 = texpr.elemwise add %78, %79 : f32
          %85 = texpr.elemwise add %80, %81 : f32
          %86 = texpr.elemwise add %82, %83 : f32
          %87 = texpr.elemwise add %84, %85 : f32
          %88 = texpr.elemwise add %86, %87 : f32
          texpr.bind %sums_0[%thread] = %88 : f32 into memref<256xf32>
        }
        %11 = texpr.view %sums_0[0] : memref<256xf32> -> f32
        %12 = texpr.view %sums_0[1] : memref<256xf32> -> f32
        %13 = texpr.view %sums_0[2] : memref<256xf32> -> f32
        %14 = texpr.view %sums_0[3] : memref<256xf32> -> f32
        %15 = texpr.view %sums_0[4] : memref<256xf32> -> f32
        %16 = texpr.view %sums_0[5] : memref<256xf32> -> f32
        %17 = texpr.view %sums_0[6] : memref<256xf32> -> f32
        %18 = texpr.view %sums_0[7] : memref<256xf32> -> f32
        %19 = texpr.view %sums_0[8] : memref<256xf32> -> f32
        %20 = texpr.view %sums_0[9] : memref<256xf32> -> f32
        %21 = texpr.view %sums_0[10] : memref<256xf32> -> f32
        %22 = texpr.view %sums_0[11] : memref<256xf32> -> f32
        %23 = texpr.view %sums_0[12] : memref<256xf32> -> f32
        %24 = texpr.view %sums_0[13] : memref<256xf32> -> f32
        %25 = texpr.view %sums_0[14] : memref<256xf32> -> f32
        %26 = texpr.view %sums_0[15] : memref<256xf32> -> f32
        %27 = texpr.elemwise add %11, %12 : f32
        %28 = texpr.elemwise add %13, %14 : f32
        %29 = texpr.elemwise add %15, %16 : f32
        %30 = texpr.elemwise add %17, %18 : f32
        %31 = texpr.elemwise add %19, %20 : f32
        %32 = texpr.elemwise add %21, %22 : f32
        %33 = texpr.elemwise add %23, %24 : f32
        %34 = texpr.elemwise add %25, %26 : f32
        %35 = texpr.elemwise add %27, %28 : f32
        %36 = texpr.elemwise add %29, %30 : f32
        %37 = texpr.elemwise add %31, %32 : f32
        %38 = texpr.elemwise add %33, %34 : f32
        %39 = texpr.elemwise add %35, %36 : f32
        %40 = texpr.elemwise add %37, %38 : f32
        %41 = texpr.elemwise add %39, %40 : f32
        texpr.bind %sum[] add %41 : f32 into memref<f32>
        %42 = texpr.view %sum[] : memref<f32> -> f32
        texpr.bind %sums[%block] = %42 : f32 into memref<512xf32>
      }
      texpr.par grid_threads () in () threads 32 {
        %scalar = texpr.let reg : memref<f32>
        texpr.seq %block in 0 to %1 {
          %7 = texpr.view %sums[%block] : memref<512xf32> -> f32
          texpr.bind %s_acc[] add %7 : f32 into memref<f32>
        }
        %5 = texpr.view %s_acc[] : memref<f32> -> f32
        texpr.bind %scalar[] = %5 : f32 into memref<f32>
        %6 = texpr.view %scalar[] : memref<f32> -> f32
        texpr.bind %arg2[] = %6 : f32 into memref<f32>
      }
      return
    }
  }
  module attributes {texpr.arch = "sm_90a"} {
    func.func @total(%arg0: index {texpr.from = array<i64: 1, 0, 0>, texpr.name = "N", texpr.role = "extent"}, %arg1: memref<?xf32> {texpr.name = "x", texpr.role = "in"}, %arg2: memref<f32> {texpr.label = "s", texpr.name = "out", texpr.role = "out"}) {
      texpr.shape %arg1 (%arg0) : memref<?xf32>
      %cst = arith.constant 0.000000e+00 : f32
      %s_acc = texpr.let global : memref<f32>
      texpr.par grid_threads () in () threads 32 {
        texpr.bind %s_acc[] = %cst : f32 into memref<f32>
      }
      %c4096 = arith.constant 4096 : index
      %0 = texpr.elemwise cdiv %arg0, %c4096 : index
      %c512 = arith.constant 512 : index
      %1 = texpr.elemwise min %0, %c512 : index
      %2 = texpr.elemwise cdiv %arg0, %1 : index
      %c256 = arith.constant 256 : index
      %3 = texpr.elemwise cdiv %2, %c256 : index
      %4 = texpr.elemwise mul %3, %c256 : index
      %sums = texpr.let global : memref<512xf32>
      texpr.par grid (%block) in (%1) threads 256 {
        %5 = texpr.elemwise mul %block, %4 : index
        %c0 = arith.constant 0 : index
        %6 = texpr.elemwise max %5, %c0 : index
        %7 = texpr.elemwise add %6, %4 : index
        %8 = texpr.elemwise min %7, %arg0 : index
        %sum = texpr.let reg : memref<f32>
        texpr.bind %sum[] = %cst : f32 into memref<f32>
        %9 = texpr.elemwise sub %8, %6 : index
        %10 = texpr.elemwise max %9, %c0 : index
        %sums_0 = texpr.let shared : memref<256xf32>
        texpr.par thread (%thread) in (256) {
          %sum_1 = texpr.let reg : memref<f32>
          texpr.bind %sum_1[] = %cst : f32 into memref<f32>
          texpr.seq %term in %thread to %10 step 256 {
            %44 = texpr.elemwise add %term, %6 : index
            %45 = texpr.view %arg1[%44] : memref<?xf32> -> f32
            texpr.bind %sum_1[] add %45 : f32 into memref<f32>
          }
          %43 = texpr.view %sum_1[] : memref<f32> -> f32
          texpr.bind %sums_0[%thread] = %43 : f32 into memref<256xf32>
        }
        texpr.par thread (%thread) in (16) {
          %c16 = arith.constant 16 : index
          %43 = texpr.elemwise add %thread, %c16 : index
          %c32 = arith.constant 32 : index
          %44 = texpr.elemwise add %thread, %c32 : index
          %c48 = arith.constant 48 : index
          %45 = texpr.elemwise add %thread, %c48 : index
          %c64 = arith.constant 64 : index
          %46 = texpr.elemwise add %thread, %c64 : index
          %c80 = arith.constant 80 : index
          %47 = texpr.elemwise add %thread, %c80 : index
          %c96 = arith.constant 96 : index
          %48 = texpr.elemwise add %thread, %c96 : index
          %c112 = arith.constant 112 : index
          %49 = texpr.elemwise add %thread, %c112 : index
          %c128 = arith.constant 128 : index
          %50 = texpr.elemwise add %thread, %c128 : index
          %c144 = arith.constant 144 : index
          %51 = texpr.elemwise add %thread, %c144 : index
          %c160 = arith.constant 160 : index
          %52 = texpr.elemwise add %thread, %c160 : index
          %c176 = arith.constant 176 : index
          %53 = texpr.elemwise add %thread, %c176 : index
          %c192 = arith.constant 192 : index
          %54 = texpr.elemwise add %thread, %c192 : index
          %c208 = arith.constant 208 : index
          %55 = texpr.elemwise add %thread, %c208 : index
          %c224 = arith.constant 224 : index
          %56 = texpr.elemwise add %thread, %c224 : index
          %c240 = arith.constant 240 : index
          %57 = texpr.elemwise add %thread, %c240 : index
          %58 = texpr.view %sums_0[%thread] : memref<256xf32> -> f32
          %59 = texpr.view %sums_0[%43] : memref<256xf32> -> f32
          %60 = texpr.view %sums_0[%44] : memref<256xf32> -> f32
          %61 = texpr.view %sums_0[%45] : memref<256xf32> -> f32
          %62 = texpr.view %sums_0[%46] : memref<256xf32> -> f32
          %63 = texpr.view %sums_0[%47] : memref<256xf32> -> f32
          %64 = texpr.view %sums_0[%48] : memref<256xf32> -> f32
          %65 = texpr.view %sums_0[%49] : memref<256xf32> -> f32
          %66 = texpr.view %sums_0[%50] : memref<256xf32> -> f32
          %67 = texpr.view %sums_0[%51] : memref<256xf32> -> f32
          %68 = texpr.view %sums_0[%52] : memref<256xf32> -> f32
          %69 = texpr.view %sums_0[%53] : memref<256xf32> -> f32
          %70 = texpr.view %sums_0[%54] : memref<256xf32> -> f32
          %71 = texpr.view %sums_0[%55] : memref<256xf32> -> f32
          %72 = texpr.view %sums_0[%56] : memref<256xf32> -> f32
          %73 = texpr.view %sums_0[%57] : memref<256xf32> -> f32
          %74 = texpr.elemwise add %58, %59 : f32
          %75 = texpr.elemwise add %60, %61 : f32
          %76 = texpr.elemwise add %62, %63 : f32
          %77 = texpr.elemwise add %64, %65 : f32
          %78 = texpr.elemwise add %66, %67 : f32
          %79 = texpr.elemwise add %68, %69 : f32
          %80 = texpr.elemwise add %70, %71 : f32
          %81 = texpr.elemwise add %72, %73 : f32
          %82 = texpr.elemwise add %74, %75 : f32
          %83 = texpr.elemwise add %76, %77 : f32
          %84 = texpr.elemwise add %78, %79 : f32
          %85 = texpr.elemwise add %80, %81 : f32
          %86 = texpr.elemwise add %82, %83 : f32
          %87 = texpr.elemwise add %84, %85 : f32
          %88 = texpr.elemwise add %86, %87 : f32
          texpr.bind %sums_0[%thread] = %88 : f32 into memref<256xf32>
        }
        %11 = texpr.view %sums_0[0] : memref<256xf32> -> f32
        %12 = texpr.view %sums_0[1] : memref<256xf32> -> f32
        %13 = texpr.view %sums_0[2] : memref<256xf32> -> f32
        %14 = texpr.view %sums_0[3] : memref<256xf32> -> f32
        %15 = texpr.view %sums_0[4] : memref<256xf32> -> f32
        %16 = texpr.view %sums_0[5] : memref<256xf32> -> f32
        %17 = texpr.view %sums_0[6] : memref<256xf32> -> f32
        %18 = texpr.view %sums_0[7] : memref<256xf32> -> f32
        %19 = texpr.view %sums_0[8] : memref<256xf32> -> f32
        %20 = texpr.view %sums_0[9] : memref<256xf32> -> f32
        %21 = texpr.view %sums_0[10] : memref<256xf32> -> f32
        %22 = texpr.view %sums_0[11] : memref<256xf32> -> f32
        %23 = texpr.view %sums_0[12] : memref<256xf32> -> f32
        %24 = texpr.view %sums_0[13] : memref<256xf32> -> f32
        %25 = texpr.view %sums_0[14] : memref<256xf32> -> f32
        %26 = texpr.view %sums_0[15] : memref<256xf32> -> f32
        %27 = texpr.elemwise add %11, %12 : f32
        %28 = texpr.elemwise add %13, %14 : f32
        %29 = texpr.elemwise add %15, %16 : f32
        %30 = texpr.elemwise add %17, %18 : f32
        %31 = texpr.elemwise add %19, %20 : f32
        %32 = texpr.elemwise add %21, %22 : f32
        %33 = texpr.elemwise add %23, %24 : f32
        %34 = texpr.elemwise add %25, %26 : f32
        %35 = texpr.elemwise add %27, %28 : f32
        %36 = texpr.elemwise add %29, %30 : f32
        %37 = texpr.elemwise add %31, %32 : f32
        %38 = texpr.elemwise add %33, %34 : f32
        %39 = texpr.elemwise add %35, %36 : f32
        %40 = texpr.elemwise add %37, %38 : f32
        %41 = texpr.elemwise add %39, %40 : f32
        texpr.bind %sum[] add %41 : f32 into memref<f32>
        %42 = texpr.view %sum[] : memref<f32> -> f32
        texpr.bind %sums[%block] = %42 : f32 into memref<512xf32>
      }
      texpr.par grid_threads () in () threads 32 {
        %scalar = texpr.let reg : memref<f32>
        texpr.seq %block in 0 to %1 {
          %7 = texpr.view %sums[%block] : memref<512xf32> -> f32
          texpr.bind %s_acc[] add %7 : f32 into memref<f32>
        }
        %5 = texpr.view %s_acc[] : memref<f32> -> f32
        texpr.bind %scalar[] = %5 : f32 into memref<f32>
        %6 = texpr.view %scalar[] : memref<f32> -> f32
        texpr.bind %arg2[] = %6 : f32 into memref<f32>
      }
      return
    }
  }
}
