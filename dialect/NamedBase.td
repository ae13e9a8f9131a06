// What all named ops share. generate_specs.py reads each one's `spec` when the dialect is built.

def TExpr_Tensor : RankedTensorOf<[TExpr_Scalar]>;

// A spec is one comprehension. The tensors and scalars on its right are the op's inputs, in order of appearance.
//
// - The left side has distinct plain indices. Any access may hold one `...`, which stands for the same dimensions
//   throughout.
// - A subscript on the right is a sum of indices, each times a positive literal, plus a literal that is not negative.
// - A reduced index stands alone in some read, or has a literal range: `where r in 0:2`.
// - The right side may use indices, literals, operators, conversions and built-ins, but not `pad`, `bitcast` or
//   `cumsum`.
class TExpr_NamedOp<string mnemonic> : TExpr_Op<mnemonic, [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  string spec = ?;

  let arguments = (ins Variadic<AnyTypeOf<[TExpr_Scalar, TExpr_Buffer, TExpr_Tensor]>>:$inputs,
                       Optional<AnyTypeOf<[TExpr_Buffer, TExpr_Tensor]>>:$output, UnitAttr:$accumulate);
  let results = (outs Optional<TExpr_Tensor>:$tensor);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDefinition = [{
    ParseResult $cppClass::parse(OpAsmParser &parser, OperationState &state) { return parseNamed(parser, state); }
    void $cppClass::print(OpAsmPrinter &printer) { printNamed(printer, partsOf(*this)); }
    LogicalResult $cppClass::verify() { return verifyNamed(partsOf(*this)); }
    void $cppClass::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
      addNamedEffects(partsOf(*this), effects);
    }
  }];
}
