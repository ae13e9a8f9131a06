// Parsers and printers for what the declarative assembly formats cannot say.

namespace {

using Operands = SmallVectorImpl<OpAsmParser::UnresolvedOperand>;

// An index is an SSA value or a literal. Its place in `literals` holds kDynamic if it is a value.
ParseResult parseIndex(OpAsmParser &parser, Operands &values, SmallVectorImpl<int64_t> &literals) {
  OpAsmParser::UnresolvedOperand value;
  if (OptionalParseResult parsed = parser.parseOptionalOperand(value); parsed.has_value()) {
    values.push_back(value);
    literals.push_back(ShapedType::kDynamic);
    return *parsed;
  }
  return parser.parseInteger(literals.emplace_back());
}

// Takes the value, if it needs one, from the front of `values`.
void printIndex(OpAsmPrinter &printer, ValueRange &values, int64_t literal) {
  if (!ShapedType::isDynamic(literal)) {
    printer << literal;
    return;
  }
  printer << values.front();
  values = values.drop_front();
}

// Users' names travel as SSA names. One that the printer made up is no label.
ArrayAttr labelsFrom(Builder builder, ArrayRef<StringRef> names) {
  auto madeUp = [](StringRef name) {
    name.consume_front("arg");
    return llvm::all_of(name, llvm::isDigit);
  };
  return llvm::any_of(names, madeUp) ? ArrayAttr() : builder.getStrArrayAttr(names);
}

void applyLabels(ArrayAttr labels, ValueRange values, OpAsmSetValueNameFn setName) {
  if (labels)
    for (auto [value, label] : llvm::zip(values, labels.getAsValueRange<StringAttr>()))
      setName(value, label);
}

ParseResult parseResultLabel(OpAsmParser &parser, ArrayAttr &labels) {
  labels = labelsFrom(parser.getBuilder(), {parser.getResultName(0).first});
  return success();
}

void printResultLabel(OpAsmPrinter &, Operation *, ArrayAttr) {}

ParseResult parseSubscripts(OpAsmParser &parser, Operands &starts, DenseI64ArrayAttr &staticStarts, Operands &extents,
                            DenseI64ArrayAttr &staticExtents, DenseI32ArrayAttr &edges) {
  SmallVector<int64_t> startLiterals, extentLiterals;
  SmallVector<int32_t> edgeIds;
  auto parseOne = [&]() -> ParseResult {
    if (parseIndex(parser, starts, startLiterals))
      return failure();
    if (failed(parser.parseOptionalKeyword("for")))
      extentLiterals.push_back(kDropped);
    else if (parseIndex(parser, extents, extentLiterals))
      return failure();
    StringRef edge = "inside";
    (void)parser.parseOptionalKeyword(&edge, {"pad", "check", "unchecked"});
    edgeIds.push_back(static_cast<int32_t>(*symbolizeEdge(edge)));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseOne))
    return failure();
  staticStarts = parser.getBuilder().getDenseI64ArrayAttr(startLiterals);
  staticExtents = parser.getBuilder().getDenseI64ArrayAttr(extentLiterals);
  edges = parser.getBuilder().getDenseI32ArrayAttr(edgeIds);
  return success();
}

void printSubscripts(OpAsmPrinter &printer, Operation *, ValueRange starts, ArrayRef<int64_t> staticStarts,
                     ValueRange extents, ArrayRef<int64_t> staticExtents, ArrayRef<int32_t> edges) {
  printer << '[';
  llvm::interleaveComma(llvm::seq(staticStarts.size()), printer, [&](size_t n) {
    printIndex(printer, starts, staticStarts[n]);
    if (!staticExtents.empty() && staticExtents[n] != kDropped) {
      printer << " for ";
      printIndex(printer, extents, staticExtents[n]);
    }
    if (Edge edge = static_cast<Edge>(edges[n]); edge != Edge::INSIDE)
      printer << ' ' << stringifyEdge(edge);
  });
  printer << ']';
}

ParseResult parseIndices(OpAsmParser &parser, Operands &starts, DenseI64ArrayAttr &staticStarts,
                         DenseI32ArrayAttr &edges) {
  SMLoc place = parser.getCurrentLocation();
  SmallVector<OpAsmParser::UnresolvedOperand> extents;
  DenseI64ArrayAttr staticExtents;
  if (parseSubscripts(parser, starts, staticStarts, extents, staticExtents, edges))
    return failure();
  if (llvm::any_of(staticExtents.asArrayRef(), [](int64_t extent) { return extent != kDropped; }))
    return parser.emitError(place, "takes indices; to write a window, bind a `texpr.view` of it");
  return success();
}

void printIndices(OpAsmPrinter &printer, Operation *op, ValueRange starts, ArrayRef<int64_t> staticStarts,
                  ArrayRef<int32_t> edges) {
  printSubscripts(printer, op, starts, staticStarts, {}, {}, edges);
}

// A pad value has the element type of the base, which is not written twice.
ParseResult parsePadType(OpAsmParser &, Type base, const std::optional<OpAsmParser::UnresolvedOperand> &pad,
                         Type &type) {
  if (pad)
    type = getElementTypeOrSelf(base);
  return success();
}

void printPadType(OpAsmPrinter &, Operation *, Type, Value, Type) {}

// `T` if all types are one, `T -> R` if those of the operands are, and `A, B -> R` otherwise.
ParseResult parseSignature(OpAsmParser &parser, Operands &inputs, SmallVectorImpl<Type> &types, Type &output) {
  if (parser.parseTypeList(types))
    return failure();
  output = types.front();
  if (types.size() == 1)
    types.assign(inputs.size(), output);
  return succeeded(parser.parseOptionalArrow()) ? parser.parseType(output) : ParseResult(success());
}

void printSignature(OpAsmPrinter &printer, Operation *, OperandRange, TypeRange types, Type output) {
  bool uniform = llvm::all_equal(types);
  llvm::interleaveComma(uniform ? types.take_front() : types, printer);
  if (!uniform || types.front() != output)
    printer << " -> " << output;
}

ParseResult parseLoopBody(OpAsmParser &parser, OperationState &state, MutableArrayRef<OpAsmParser::Argument> indices) {
  SmallVector<StringRef> names;
  for (OpAsmParser::Argument &index : indices) {
    index.type = parser.getBuilder().getIndexType();
    names.push_back(index.ssaName.name.drop_front());
  }
  if (ArrayAttr labels = labelsFrom(parser.getBuilder(), names))
    state.addAttribute("labels", labels);
  Region &body = *state.addRegion();
  if (parser.parseRegion(body, indices) || parser.parseOptionalAttrDict(state.attributes))
    return failure();
  if (body.empty())
    body.emplaceBlock();
  return success();
}

template <typename Loop> void printLoopBody(OpAsmPrinter &printer, Loop loop) {
  printer << ' ';
  printer.printRegion(loop.getLoop(), /*printEntryBlockArgs=*/false);
  printer.printOptionalAttrDict(loop->getDiscardableAttrDictionary().getValue());
}

} // namespace

ParseResult ParOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder builder = parser.getBuilder();
  SMLoc place = parser.getCurrentLocation();
  if (StringRef word; succeeded(parser.parseOptionalKeyword(&word))) {
    std::optional<Scope> scope = symbolizeScope(word);
    if (!scope)
      return parser.emitError(place, "has no scope called `") << word << "`";
    state.addAttribute("scope_id", ScopeAttr::get(builder.getContext(), *scope));
  }
  SmallVector<OpAsmParser::Argument> indices;
  SmallVector<OpAsmParser::UnresolvedOperand> extents;
  SmallVector<int64_t> literals;
  if (parser.parseArgumentList(indices, AsmParser::Delimiter::Paren) || parser.parseKeyword("in") ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, [&] { return parseIndex(parser, extents, literals); }) ||
      parser.resolveOperands(extents, builder.getIndexType(), state.operands))
    return failure();
  state.addAttribute("static_extents", builder.getDenseI64ArrayAttr(literals));
  for (auto [keyword, name] : {std::pair{"threads", "thread_count"}, std::pair{"cluster", "cluster_blocks"}}) {
    if (failed(parser.parseOptionalKeyword(keyword)))
      continue;
    int64_t count;
    if (parser.parseInteger(count))
      return failure();
    state.addAttribute(name, builder.getI64IntegerAttr(count));
  }
  return parseLoopBody(parser, state, indices);
}

void ParOp::print(OpAsmPrinter &printer) {
  if (getScopeId())
    printer << ' ' << stringifyScope(*getScopeId());
  printer << " (" << getLoop().getArguments() << ") in (";
  ValueRange extents = getDynamicExtents();
  llvm::interleaveComma(getStaticExtents(), printer, [&](int64_t literal) { printIndex(printer, extents, literal); });
  printer << ')';
  if (getThreadCount())
    printer << " threads " << *getThreadCount();
  if (getClusterBlocks())
    printer << " cluster " << *getClusterBlocks();
  printLoopBody(printer, *this);
}

ParseResult SeqOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder builder = parser.getBuilder();
  OpAsmParser::Argument index;
  SmallVector<OpAsmParser::UnresolvedOperand> bounds;
  SmallVector<int64_t> literals;
  if (parser.parseArgument(index) || parser.parseKeyword("in") || parseIndex(parser, bounds, literals) ||
      parser.parseKeyword("to") || parseIndex(parser, bounds, literals))
    return failure();
  if (failed(parser.parseOptionalKeyword("step")))
    literals.push_back(1);
  else if (parseIndex(parser, bounds, literals))
    return failure();
  if (parser.resolveOperands(bounds, builder.getIndexType(), state.operands))
    return failure();
  bool hasFlag = succeeded(parser.parseOptionalKeyword("until"));
  OpAsmParser::UnresolvedOperand flag;
  if (hasFlag && (parser.parseOperand(flag) ||
                  parser.resolveOperand(flag, MemRefType::get({}, builder.getI1Type()), state.operands)))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("unroll")))
    state.addAttribute("unroll", builder.getUnitAttr());
  state.addAttribute("static_bounds", builder.getDenseI64ArrayAttr(literals));
  state.addAttribute("operandSegmentSizes", builder.getDenseI32ArrayAttr({int32_t(bounds.size()), hasFlag}));
  return parseLoopBody(parser, state, index);
}

void SeqOp::print(OpAsmPrinter &printer) {
  ValueRange bounds = getDynamicBounds();
  printer << ' ' << getLoop().getArgument(0) << " in ";
  printIndex(printer, bounds, getStaticBounds()[0]);
  printer << " to ";
  printIndex(printer, bounds, getStaticBounds()[1]);
  if (getStaticBounds()[2] != 1) {
    printer << " step ";
    printIndex(printer, bounds, getStaticBounds()[2]);
  }
  if (getUntil())
    printer << " until " << getUntil();
  if (getUnroll())
    printer << " unroll";
  printLoopBody(printer, *this);
}

void ParOp::getAsmBlockArgumentNames(Region &body, OpAsmSetValueNameFn setName) {
  applyLabels(getLabelsAttr(), body.getArguments(), setName);
}

void SeqOp::getAsmBlockArgumentNames(Region &body, OpAsmSetValueNameFn setName) {
  applyLabels(getLabelsAttr(), body.getArguments(), setName);
}

void LetOp::getAsmResultNames(OpAsmSetValueNameFn setName) { applyLabels(getLabelsAttr(), getBuffer(), setName); }

void WorkspaceOp::getAsmResultNames(OpAsmSetValueNameFn setName) { applyLabels(getLabelsAttr(), getBuffer(), setName); }
