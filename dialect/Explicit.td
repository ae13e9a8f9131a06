// The ops by which a kernel that is written by hand reaches the hardware directly.

def TExpr_InstructionOp : TExpr_Op<"instruction", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "an instruction, inline PTX, or a call to CUDA C++";
  let description = [{
    Each thread that reaches it carries it out. The name is that of a `cuda.` built-in, `ptx`, whose text is the
    template, or `extern.NAME`, whose text is the path of the source file. A buffer stands for the address of its first
    element. The op may read all of each buffer, and may write those whose positions `writes` lists. One that is
    `pure` only computes its result from its scalars.

    ```mlir
    %w = texpr.instruction "shfl_xor" (%v, %mask) : (f32, i32) -> f32
    %y = texpr.instruction "ptx" text "ex2.approx.f32 $0, $1;" pure (%x) : (f32) -> f32
    texpr.instruction "mbarrier_init" (%slot, %count) writes [0] : (memref<ui64>, i32) -> ()
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyTypeOf<[TExpr_Scalar, TExpr_Buffer]>>:$inputs,
                       OptionalAttr<StrAttr>:$text, UnitAttr:$pure, OptionalAttr<DenseI64ArrayAttr>:$writes);
  let results = (outs Optional<TExpr_Scalar>:$output);
  let assemblyFormat = [{
    $callee (`text` $text^)? (`pure` $pure^)? ` ` `(` $inputs `)` (`writes` $writes^)? attr-dict `:`
    functional-type($inputs, results)
  }];
  let hasVerifier = 1;
}

def TExpr_ExitOp : TExpr_Op<"exit"> {
  let summary = "end a thread";
  let description = [{
    Stands in a `thread` loop. The thread finishes this iteration, and takes no further one, of this loop or another.

    ```mlir
    texpr.exit
    ```
  }];
  let assemblyFormat = "attr-dict";
}
