// The ops that lowering leaves in host code, for the stub to carry out.

def TExpr_ReserveOp : TExpr_Op<"reserve", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "the size of the workspace";
  let description = [{
    The function needs `bytes` of workspace at these sizes, and at most `most` at any sizes up to them. Both depend on
    the sizes alone, and `most` never falls as one grows.

    ```mlir
    texpr.reserve %bytes, %most
    ```
  }];
  let arguments = (ins Index:$bytes, Index:$most);
  let assemblyFormat = "$bytes `,` $most attr-dict";
}

def TExpr_FaultWordOp : TExpr_Op<"fault_word", [Pure]> {
  let summary = "where kernels record a bad index";
  let description = [{
    A word of host memory that the GPU can write, so that the stub reads it without waiting.

    ```mlir
    %word = texpr.fault_word : memref<i32>
    ```
  }];
  let results = (outs AnyMemRef:$word);
  let assemblyFormat = "attr-dict `:` type($word)";
}

def TExpr_PlaceOp : TExpr_Op<"place"> {
  let summary = "its own place in the source";
  let description = [{
    `line * 4096 + column`, which a kernel stores in the fault word. The stub passes it, so that a kernel's code does not
    depend on where its statements stand.

    ```mlir
    %place = texpr.place loc("f.texpr":3:5)
    ```
  }];
  let results = (outs I32:$number);
  let assemblyFormat = "attr-dict";
}

def TExpr_WorkspaceOp : TExpr_Op<"workspace", [DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "a buffer in the workspace";
  let description = [{
    A `texpr.let` that has been given its place: a multiple of 256 bytes into the workspace.

    ```mlir
    %t = texpr.workspace at %offset (%N) : memref<?x4xf32>
    ```
  }];
  let arguments = (ins Index:$offset_bytes, Variadic<Index>:$dynamic_extents, OptionalAttr<StrArrayAttr>:$labels);
  let results = (outs Res<TExpr_Buffer, "", [MemAlloc]>:$buffer);
  let assemblyFormat = [{
    `` custom<ResultLabel>($labels) `at` $offset_bytes ` ` `(` $dynamic_extents `)` attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def TExpr_TensorMapOp : TExpr_Op<"tensor_map", [Pure]> {
  let summary = "a description of a tensor for the copy engine";
  let description = [{
    Encodes a tiled `CUtensorMap` of a dense row-major tensor, with zeros outside it. The box gives an extent for
    each dimension, outermost first. The swizzle is 0, 32, 64 or 128 bytes.

    With `steps`, the map is for im2col loads from a batch of images whose channels come last. The box is then a
    number of pixels and one of channels. Each axis between the batch and the channels has a step, and the offsets of
    the traversal's corners from the image's.

    ```mlir
    %map = texpr.tensor_map %a box [128, 64] swizzle 128 : memref<?x?xbf16> -> vector<128xi8>
    ```
  }];
  let arguments = (ins TExpr_Buffer:$base, Variadic<Index>:$upper, DenseI64ArrayAttr:$box, I64Attr:$swizzle_bytes,
                       OptionalAttr<DenseI64ArrayAttr>:$steps, OptionalAttr<DenseI64ArrayAttr>:$lower);
  let results = (outs FixedVectorOfLengthAndType<[128], [I8]>:$map);
  let assemblyFormat = [{
    $base `box` $box `swizzle` $swizzle_bytes (`steps` $steps^ `lower` $lower `upper` `(` $upper `)`)? attr-dict
    `:` type($base) `->` type($map)
  }];
  let hasVerifier = 1;
}
