// The syntax, verifier and effects of every named op, driven by the table that generate_specs.py makes.

namespace {

// The sum of each index times its factor, plus the offset. `...` counts as one index.
struct Subscript {
  std::vector<int64_t> factors;
  int64_t offset;

  // The index that stands alone here, or -1.
  int alone() const {
    bool single = offset == 0 && llvm::count(factors, 0) + 1 == int(factors.size()) && llvm::is_contained(factors, 1);
    return single ? llvm::find(factors, 1) - factors.begin() : -1;
  }
};

struct Access {
  unsigned operand; // The output follows the inputs.
  std::vector<Subscript> subscripts;
};

struct Spec {
  const char *op;
  const char *text;
  std::vector<const char *> operands, indices;
  std::vector<int64_t> ranges;  // Of each index, where the spec gives one; otherwise -1.
  std::vector<Access> accesses; // The output's is last.
  int dots;                     // Which index is `...`, or -1.
  bool combines, resets, needsOutput, needsIntegers;
};

const Spec &specOf(Operation *op) {
  static const Spec specs[] = {
#include "Specs.inc"
  };
  return *llvm::find_if(specs, [&](const Spec &spec) { return op->getName().stripDialect() == spec.op; });
}

struct Named {
  Operation *op;
  OperandRange inputs;
  Value output;
  bool accumulates;
};

template <typename Op> Named partsOf(Op op) { return {op, op.getInputs(), op.getOutput(), op.getAccumulate()}; }

ParseResult parseGroup(OpAsmParser &parser, StringRef keyword, OperationState &state) {
  if (failed(parser.parseOptionalKeyword(keyword)))
    return success();
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  SMLoc place = parser.getCurrentLocation();
  return failure(parser.parseLParen() || parser.parseOperandList(operands) || parser.parseColonTypeList(types) ||
                 parser.parseRParen() || parser.resolveOperands(operands, types, place, state.operands));
}

ParseResult parseNamed(OpAsmParser &parser, OperationState &state) {
  if (parseGroup(parser, "ins", state))
    return failure();
  int32_t inputs = state.operands.size();
  if (parseGroup(parser, "outs", state))
    return failure();
  Builder &builder = parser.getBuilder();
  int32_t outputs = state.operands.size() - inputs;
  state.addAttribute("operandSegmentSizes", builder.getDenseI32ArrayAttr({inputs, outputs}));
  if (succeeded(parser.parseOptionalKeyword("accumulate")))
    state.addAttribute("accumulate", builder.getUnitAttr());
  return failure(parser.parseOptionalAttrDict(state.attributes) || parser.parseOptionalArrowTypeList(state.types));
}

void printNamed(OpAsmPrinter &printer, Named named) {
  if (!named.inputs.empty())
    printer << " ins(" << named.inputs << " : " << named.inputs.getTypes() << ")";
  if (named.output)
    printer << " outs(" << named.output << " : " << named.output.getType() << ")";
  if (named.accumulates)
    printer << " accumulate";
  printer.printOptionalAttrDict(named.op->getAttrs(), {"operandSegmentSizes", "accumulate"});
  printer.printOptionalArrowTypeList(named.op->getResultTypes());
}

void addNamedEffects(Named named, SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : named.op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    bool isOutput = operand.getOperandNumber() == named.inputs.size();
    if (!isOutput || named.accumulates || !specOf(named.op).resets)
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (isOutput)
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
}

InFlightDiagnostic refuse(Named named) {
  InFlightDiagnostic error = named.op->emitOpError();
  error.attachNote() << "it computes " << specOf(named.op).text;
  return error;
}

LogicalResult verifyOperands(Named named, const Spec &spec) {
  if (named.inputs.size() + 1 != spec.operands.size())
    return refuse(named) << "takes " << spec.operands.size() - 1 << (spec.operands.size() == 2 ? " input" : " inputs")
                         << ", not " << named.inputs.size();
  TypeRange results = named.op->getResultTypes();
  bool writes = named.output && isa<MemRefType>(named.output.getType());
  if (writes != results.empty())
    return refuse(named) << "needs either a memref in `outs` or a tensor result";
  if (named.output && !writes && named.output.getType() != results[0])
    return refuse(named) << "gives " << named.output.getType() << ", the type in `outs`, not " << results[0];
  if (named.accumulates && !spec.combines)
    return refuse(named) << "has no combining operator to `accumulate` with";
  if (!named.output && (named.accumulates || !spec.resets))
    return refuse(named) << "needs `outs` for the values that it combines with";
  if (!named.output && spec.needsOutput && !cast<ShapedType>(results[0]).hasStaticShape())
    return refuse(named) << "needs `outs` for the dynamic extents of " << results[0];
  for (Type type : named.op->getOperandTypes()) {
    auto buffer = dyn_cast<MemRefType>(type);
    if (buffer && (!buffer.getLayout().isIdentity() || buffer.getMemorySpace()))
      return refuse(named) << "takes a memref with no layout map or memory space, not " << type;
  }
  return success();
}

// What is known of one loop's extent, and from which operand.
struct Extent {
  int64_t value = ShapedType::kDynamic;
  const char *source = "its range";
};

// A subscript that is more than an index, with the extent of its dimension.
struct Window {
  const Subscript *subscript;
  Extent limit;
};

// A result with no `outs` covers all that its windows allow. A given output need only stay inside them.
LogicalResult verifyWindows(Named named, const Spec &spec, ArrayRef<Window> windows, ArrayRef<Extent> extents) {
  llvm::SmallDenseMap<unsigned, int64_t> slack; // For each index, the least number of further steps that would fit.
  for (auto [subscript, limit] : windows) {
    int64_t last = subscript->offset;
    bool known = !ShapedType::isDynamic(limit.value), empty = false;
    for (auto [factor, extent] : llvm::zip(subscript->factors, extents)) {
      int64_t reach;
      empty |= extent.value == 0;
      if (factor && (ShapedType::isDynamic(extent.value) || llvm::MulOverflow(factor, extent.value - 1, reach) ||
                     llvm::AddOverflow(last, reach, last)))
        known = false;
    }
    if (known && !empty && last >= limit.value)
      return refuse(named) << "reads `" << limit.source << "` as far as " << last << " in a dimension of extent "
                           << limit.value;
    for (auto [index, factor] : llvm::enumerate(subscript->factors)) {
      if (!factor || extents[index].source != spec.operands.back())
        continue;
      int64_t steps = known && !empty ? (limit.value - 1 - last) / factor : 0;
      int64_t &least = slack.try_emplace(index, steps).first->second;
      least = std::min(least, steps);
    }
  }
  for (auto [index, extent] : llvm::enumerate(extents))
    if (!named.output && slack.lookup(index) > 0)
      return refuse(named) << "gives index `" << spec.indices[index] << "` extent "
                           << extent.value + slack.lookup(index) << ", but the result has " << extent.value;
  return success();
}

LogicalResult verifyNamed(Named named) {
  const Spec &spec = specOf(named.op);
  if (failed(verifyOperands(named, spec)))
    return failure();
  SmallVector<Type> types(named.inputs.getTypes());
  types.push_back(named.output ? named.output.getType() : named.op->getResult(0).getType());
  for (auto [type, name] : llvm::zip(types, spec.operands))
    if (spec.needsIntegers && isa<FloatType>(getElementTypeOrSelf(type)))
      return refuse(named) << "works on integers, but `" << name << "` is " << type;

  SmallVector<Extent> extents(spec.indices.size()), leading;
  for (auto [extent, range] : llvm::zip(extents, spec.ranges))
    extent.value = range < 0 ? ShapedType::kDynamic : range;
  SmallVector<Window> windows;
  const char *leadingSource = nullptr;
  for (const Access &access : spec.accesses) {
    const char *name = spec.operands[access.operand];
    auto shaped = dyn_cast<ShapedType>(types[access.operand]);
    ArrayRef<int64_t> shape = shaped ? shaped.getShape() : ArrayRef<int64_t>();
    auto isDots = [&](const Subscript &subscript) { return spec.dots >= 0 && subscript.alone() == spec.dots; };
    bool hasDots = llvm::any_of(access.subscripts, isDots), isOpen = hasDots && !leadingSource;
    size_t rank = access.subscripts.size() - hasDots + (hasDots ? leading.size() : 0);
    if (isOpen ? shape.size() < rank : shape.size() != rank) {
      InFlightDiagnostic error = refuse(named);
      error << "needs `" << name << "` of rank " << rank << (isOpen ? " or more" : "");
      if (hasDots && !isOpen)
        error << ", to go with `" << leadingSource << "`";
      return error << ", not " << types[access.operand];
    }
    if (isOpen) {
      leading.resize(shape.size() - rank);
      leadingSource = name;
    }
    for (const Subscript &subscript : access.subscripts) {
      int index = subscript.alone();
      if (index < 0) {
        windows.push_back({&subscript, {shape.consume_front(), name}});
        continue;
      }
      using Extents = MutableArrayRef<Extent>;
      for (Extent &extent : isDots(subscript) ? Extents(leading) : Extents(extents[index])) {
        int64_t found = shape.consume_front();
        if (ShapedType::isDynamic(extent.value) && !ShapedType::isDynamic(found))
          extent = {found, name};
        else if (!ShapedType::isDynamic(found) && found != extent.value)
          return refuse(named) << "index `" << spec.indices[index] << "` has extent " << found << " in `" << name
                               << "` but " << extent.value << " in `" << extent.source << "`";
      }
    }
  }
  return verifyWindows(named, spec, windows, extents);
}

} // namespace
