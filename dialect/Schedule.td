// The ops that say how a program runs on the GPU.

def TExpr_KernelOp : TExpr_Op<"kernel", [RecursiveMemoryEffects, SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "structured statements that run in one launch";
  let description = [{
    Runs its body in order. Fusion groups statements this way, and scheduling turns each group into a loop over the
    grid.

    ```mlir
    texpr.kernel { ... }
    ```
  }];
  let regions = (region SizedRegion<1>:$statements);
  let assemblyFormat = "$statements attr-dict";
}

def TExpr_AlignedOp : TExpr_Op<"aligned", [Pure]> {
  let summary = "whether a tensor's address is a multiple of some bytes";
  let description = [{
    A guard for host code.

    ```mlir
    %fits = texpr.aligned %a, 16 : memref<?x?xbf16>
    ```
  }];
  let arguments = (ins TExpr_Buffer:$base, ConfinedAttr<I64Attr, [IntPositive]>:$bytes);
  let results = (outs I1:$holds);
  let assemblyFormat = "$base `,` $bytes attr-dict `:` type($base)";
}

def TExpr_AliasOp : TExpr_Op<"alias", [Pure, AttrSizedOperandSegments]> {
  let summary = "the memory of a whole global tensor, under other extents";
  let description = [{
    Gives a dense buffer that starts where its base does. With `unless`, it starts where the other tensor does if
    that condition holds. The stub refuses to launch if the buffer has more elements than the tensor behind it.

    An alias of an argument whose elements have four bits gives its bytes, as `ui8`.

    The op stands in host code. A kernel that writes some memory must have only one name for it.

    ```mlir
    %rows = texpr.alias %x (%BS, %K) : memref<?x?x?xbf16> -> memref<?x?xbf16>
    %even = texpr.alias %a (%M, %K8) unless %ragged then %padded : memref<?x?xbf16> : memref<?x?xbf16> -> memref<?x?xbf16>
    ```
  }];
  let arguments = (ins TExpr_Buffer:$base, Variadic<Index>:$dynamic_extents, Optional<I1>:$diverts,
                       Optional<TExpr_Buffer>:$other);
  let results = (outs TExpr_Buffer:$buffer);
  let assemblyFormat = [{
    $base ` ` `(` $dynamic_extents `)` (`unless` $diverts^ `then` $other `:` type($other))? attr-dict
    `:` type($base) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def TExpr_MultiprocessorsOp : TExpr_Op<"multiprocessors", [Pure]> {
  let summary = "how many multiprocessors the GPU has";
  let description = [{
    For host code.

    ```mlir
    %n = texpr.multiprocessors
    ```
  }];
  let results = (outs Index:$count);
  let assemblyFormat = "attr-dict";
}

class TExpr_RingOp<string mnemonic> : TExpr_Op<mnemonic, [SingleBlock, NoTerminator, NoRegionArguments]> {
  let regions = (region SizedRegion<1>:$statements);
  let hasVerifier = 1;
}

def TExpr_ProduceOp : TExpr_RingOp<"produce"> {
  let summary = "fill the next slot of some rings";
  let description = [{
    Waits until the next slot of the rings is free, runs the body with each ring standing for that slot, and hands
    the slot to the consumers. A ring's position carries across every loop around this op.

    ```mlir
    texpr.produce %at, %bt : memref<128x64xbf16>, memref<64x256xbf16> { ... }
    ```
  }];
  let arguments = (ins Variadic<TExpr_Buffer>:$rings);
  let assemblyFormat = "$rings `:` type($rings) $statements attr-dict";
}

def TExpr_ConsumeOp : TExpr_RingOp<"consume"> {
  let summary = "use the next slot of some rings";
  let description = [{
    Waits until the next slot of the rings is full, runs the body with each ring standing for that slot, and frees
    the slot. With `overlap`, the body's asynchronous products are left in flight: they are waited for, and the slot
    is freed, once the next `consume` has issued its own, or at a `texpr.drain`.

    ```mlir
    texpr.consume %at, %bt overlap : memref<128x64xbf16>, memref<64x256xbf16> { ... }
    ```
  }];
  let arguments = (ins Variadic<TExpr_Buffer>:$rings, UnitAttr:$overlap);
  let assemblyFormat = "$rings (`overlap` $overlap^)? `:` type($rings) $statements attr-dict";
}

def TExpr_DrainOp : TExpr_Op<"drain"> {
  let summary = "finish what an overlapped `consume` left in flight";
  let description = [{
    Waits for the products that read these rings, and frees the slot that they held.

    ```mlir
    texpr.drain %at, %bt : memref<128x64xbf16>, memref<64x256xbf16>
    ```
  }];
  let arguments = (ins Variadic<TExpr_Buffer>:$rings);
  let assemblyFormat = "$rings attr-dict `:` type($rings)";
  let hasVerifier = 1;
}

def TExpr_RegistersOp : TExpr_Op<"registers"> {
  let summary = "set a role's budget of registers";
  let description = [{
    Each thread of this warpgroup has this many registers from here on: a multiple of 8, from 24 to 256.

    ```mlir
    texpr.registers 232
    ```
  }];
  let arguments = (ins I64Attr:$count);
  let assemblyFormat = "$count attr-dict";
  let hasVerifier = 1;
}

def TExpr_BarrierOp : TExpr_Op<"barrier"> {
  let summary = "order the accesses of the threads of a scope";
  let description = [{
    The threads of the `warp`, `warpgroup`, `block` or `cluster` wait for each other; with no scope, those of the team
    around this op. With `proxy`, what they wrote to shared memory is also made visible to the tensor cores and the
    copy engine.

    ```mlir
    texpr.barrier proxy
    texpr.barrier of cluster
    ```
  }];
  let arguments = (ins UnitAttr:$proxy, OptionalAttr<TExpr_Scope>:$scope_id);
  let assemblyFormat = "(`of` $scope_id^)? (`proxy` $proxy^)? attr-dict";
  let hasVerifier = 1;
}
