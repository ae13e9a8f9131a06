// Two chains of variants, for tuning at run time. `wide` also needs its tensor to be aligned. They may start early.
module attributes {gpu.container_module} {
  func.func @choices(%N: index {texpr.from = array<i64: 1, 0, 0>, texpr.name = "N", texpr.role = "extent"},
                     %x: memref<?xf32> {texpr.name = "x", texpr.role = "mut"}) {
    texpr.shape %x (%N) : memref<?xf32>
    %c1 = arith.constant 1 : index
    %c100 = arith.constant 100 : index
    %many = texpr.elemwise ge %N, %c100 : index -> i1
    %for_many = texpr.elemwise prefer %many : i1
    %one = texpr.elemwise eq %N, %c1 : index -> i1
    %for_one = texpr.elemwise prefer %one : i1
    %aligned = texpr.aligned %x, 16 : memref<?xf32>
    %wide = texpr.elemwise and %aligned, %for_many : i1
    scf.if %wide {
      gpu.launch_func @kernels::@wide blocks in (%N, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : memref<?xf32>)
    } else {
      scf.if %for_one {
        gpu.launch_func @kernels::@single blocks in (%N, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : memref<?xf32>)
      } else {
        gpu.launch_func @kernels::@narrow blocks in (%N, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : memref<?xf32>)
      }
    }
    scf.if %for_many {
      gpu.launch_func @kernels::@tree blocks in (%N, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : memref<?xf32>)
    } else {
      gpu.launch_func @kernels::@line blocks in (%N, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : memref<?xf32>)
    }
    return
  }
  gpu.binary @kernels [#gpu.object<#nvvm.target, "">]
}
