// The ops that a program is written in. Named.td holds the named ops; Explicit.td those that bypass dispatch;
// Schedule.td and Host.td hold those that later stages add.
#ifndef TEXPR_TD
#define TEXPR_TD

include "TExprBase.td"

def TExpr_ParOp : TExpr_Op<"par", [RecursiveMemoryEffects, SingleBlock, NoTerminator,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "iterations in any order, or at once";
  let description = [{
    Runs its body for each point of a box that starts at 0. An extent below 1 gives no iterations. Two iterations may
    touch one element only if both read it, or both update it with the same combining operator.

    A scope binds the loop to hardware. `grid` gives an iteration to a block of `threads` threads, and `grid_threads`
    gives one to each thread of as many such blocks as it takes. `cluster` gives an iteration to a cluster of
    `cluster` blocks, in which `block` gives iteration `n` to block `n`. On a `grid` loop, that attribute groups the
    blocks of consecutive iterations. Inside a block, `warpgroup` gives iteration `n` to warpgroup `n`; `warp` and
    `thread` deal iterations out to the warps or threads of the scope around them. What stands in a loop of any scope
    but `thread` and `grid_threads` is carried out by its threads together.

    ```mlir
    texpr.par (%i, %j) in (%N, 4) { ... }
    texpr.par grid (%block) in (%blocks) threads 384 cluster 2 { ... }
    ```
  }];
  let arguments = (ins Variadic<Index>:$dynamic_extents, DenseI64ArrayAttr:$static_extents,
                       OptionalAttr<TExpr_Scope>:$scope_id, OptionalAttr<I64Attr>:$thread_count,
                       OptionalAttr<I64Attr>:$cluster_blocks,
                       OptionalAttr<StrArrayAttr>:$labels);
  let regions = (region SizedRegion<1>:$loop);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def TExpr_SeqOp : TExpr_Op<"seq", [RecursiveMemoryEffects, SingleBlock, NoTerminator, AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "iterations in order";
  let description = [{
    Runs its body from the lower bound up to, but not including, the upper, by a positive step. With `until`, the
    loop ends before an iteration at whose start that flag is true. `unroll` copies the body for each iteration, and
    needs literal bounds.

    ```mlir
    texpr.seq %k in 0 to %K { ... }
    texpr.seq %k in %first to %K step 2 until %done { ... }
    ```
  }];
  let arguments = (ins Variadic<Index>:$dynamic_bounds, DenseI64ArrayAttr:$static_bounds,
                       Optional<MemRefRankOf<[I1], [0]>>:$until, UnitAttr:$unroll,
                       OptionalAttr<StrArrayAttr>:$labels);
  let regions = (region SizedRegion<1>:$loop);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def TExpr_LetOp : TExpr_Op<"let", [DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "a new buffer";
  let description = [{
    Gives a buffer that holds anything and lives until the end of its block. There is one operand, never negative,
    for each dynamic extent. The level, the layout and the offset in the block's shared memory are inferred when
    left out. `ring` gives the buffer that many slots, which `texpr.produce` and `texpr.consume` go round.

    ```mlir
    %t = texpr.let (%N) : memref<?x4xf32>
    %at = texpr.let shared ring 4 : memref<128x64xbf16>
    ```
  }];
  let arguments = (ins Variadic<Index>:$dynamic_extents, OptionalAttr<TExpr_Level>:$level_id,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$slots,
                       OptionalAttr<StrAttr>:$layout_text,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset,
                       OptionalAttr<StrArrayAttr>:$labels);
  let results = (outs Res<TExpr_Buffer, "", [MemAlloc]>:$buffer);
  let assemblyFormat = [{
    `` custom<ResultLabel>($labels) ($level_id^)? (` ` `(` $dynamic_extents^ `)`)? (`ring` $slots^)?
    (`layout` $layout_text^)? (`offset` $offset^)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def TExpr_ViewOp : TExpr_Op<"view", [AttrSizedOperandSegments, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "an element or a window of a buffer";
  let description = [{
    Has a subscript for each dimension of its base. `start for extent` keeps the dimension, and a bare index drops
    it. A scalar result reads the element now; a `memref` result is a window onto the same memory.

    A subscript must stay inside its dimension unless it is marked. Outside a `pad` one, a read gives the `else`
    value, or 0 if there is none, and a write is dropped. Outside a `check` one, a read gives 0, a write is dropped,
    and the program's fault word records the place. An `unchecked` one is taken to be inside without a proof.

    ```mlir
    %x = texpr.view %a[%i, %j check] : memref<?x?xf32> -> f32
    %w = texpr.view %a[%i, %j for 64 pad] else %wall : memref<?x?xf32> -> memref<64xf32>
    ```
  }];
  let arguments = (ins TExpr_Buffer:$base, Variadic<Index>:$dynamic_starts, Variadic<Index>:$dynamic_extents,
                       Optional<TExpr_Scalar>:$pad, DenseI64ArrayAttr:$static_starts,
                       DenseI64ArrayAttr:$static_extents, DenseI32ArrayAttr:$edge_ids);
  let results = (outs AnyTypeOf<[TExpr_Scalar, TExpr_Buffer]>:$viewed);
  let assemblyFormat = [{
    $base `` custom<Subscripts>($dynamic_starts, $static_starts, $dynamic_extents, $static_extents, $edge_ids)
    (`else` $pad^)? attr-dict `:` type($base) `->` type($viewed)
    `` custom<PadType>(ref(type($base)), ref($pad), type($pad))
  }];
  let hasVerifier = 1;
}

def TExpr_BindOp : TExpr_Op<"bind"> {
  let summary = "a write, with an optional combining operator";
  let description = [{
    Writes the element that its indices select or, given none, every element. Indices are marked as in `texpr.view`.

    Under `=` the value has the buffer's element type. Under `add`, `mul`, `min`, `max`, `and`, `or` or `xor`, the
    old element is converted to the value's type, combined with it, and converted back. An `atomic` write may
    collide with others like it: every update counts, and under `=` one of the values wins.

    ```mlir
    texpr.bind %c[] = %zero : f32 into memref<?x?xf32>
    texpr.bind %h[%bin check] add %one atomic : i32 into memref<256xui8>
    ```
  }];
  let arguments = (ins Arg<TExpr_Buffer, "", [MemRead, MemWrite]>:$base, TExpr_Scalar:$value,
                       Variadic<Index>:$dynamic_starts, DenseI64ArrayAttr:$static_starts,
                       DenseI32ArrayAttr:$edge_ids, OptionalAttr<TExpr_Kind>:$combiner_id, UnitAttr:$atomic);
  let assemblyFormat = [{
    $base `` custom<Indices>($dynamic_starts, $static_starts, $edge_ids) ($combiner_id^):(`=`)? $value
    (`atomic` $atomic^)? attr-dict `:` type($value) `into` type($base)
  }];
  let hasVerifier = 1;
}

def TExpr_ElemwiseOp : TExpr_Op<"elemwise", [Pure]> {
  let summary = "a function of scalars";
  let description = [{
    Defined for all operands, with the language's meaning: integers wrap, `div` rounds down, `rem` takes the
    divisor's sign, a zero divisor gives 0, and `min` and `max` pass NaN on. `tiles` is `cdiv` by a tile parameter:
    the overhang that its rounding causes is forgiven.

    Arithmetic is done in `index`, `i32`, `ui32`, `i64`, `ui64`, `f32` or `f64`, on operands of one type. `i1` takes
    `and`, `or`, `xor`, `not`, `eq` and `ne`. Every type takes `select`, `cast` and `bitcast`.

    `prefer` gives its `i1` operand, and nothing is proved from it. In the guard of a variant, it marks a condition on
    which only speed depends, and which tuning at run time may therefore overrule.

    ```mlir
    %s = texpr.elemwise add %x, %y : f32
    %h = texpr.elemwise cast %s : f32 -> bf16
    %m = texpr.elemwise select %c, %x, %y : i1, f32, f32 -> f32
    ```
  }];
  let arguments = (ins TExpr_Kind:$kind_id, Variadic<TExpr_Scalar>:$inputs);
  let results = (outs TExpr_Scalar:$output);
  let assemblyFormat = "$kind_id $inputs attr-dict `:` custom<Signature>(ref($inputs), type($inputs), type($output))";
  let hasVerifier = 1;
}

def TExpr_ShapeOp : TExpr_Op<"shape", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "the extents of a tensor argument";
  let description = [{
    Gives each dynamic extent of an argument as a function of the sizes, never negative. The stub refuses a call
    whose shapes disagree with it. It stands before the argument's first use.

    ```mlir
    texpr.shape %a (%N, %K) : memref<?x?xbf16>
    ```
  }];
  let arguments = (ins TExpr_Buffer:$base, Variadic<Index>:$dynamic_extents);
  let assemblyFormat = "$base ` ` `(` $dynamic_extents `)` attr-dict `:` type($base)";
  let hasVerifier = 1;
}

def TExpr_RequireOp : TExpr_Op<"require", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "a condition on sizes";
  let description = [{
    The stub tests the condition before it launches anything, and quotes the text if it is false. Proofs rely on it.

    ```mlir
    texpr.require %even, "N % 2 == 0"
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def TExpr_TileOp : TExpr_Op<"tile", [Pure]> {
  let summary = "a tile parameter";
  let description = [{
    A positive constant that the compiler chooses, from the choices if there are any.

    ```mlir
    %Tn = texpr.tile "Tn" in [64, 128]
    ```
  }];
  let arguments = (ins StrAttr:$parameter, OptionalAttr<DenseI64ArrayAttr>:$choices);
  let results = (outs Index:$chosen);
  let assemblyFormat = "$parameter (`in` $choices^)? attr-dict";
  let hasVerifier = 1;
}

include "Named.td"
include "Schedule.td"
include "Explicit.td"
include "Host.td"

#endif
