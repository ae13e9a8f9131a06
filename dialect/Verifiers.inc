// What makes each op valid, and the memory effects that depend on its operands.

namespace {

LogicalResult verifyIndices(Operation *op, ArrayRef<int64_t> literals, ValueRange values) {
  size_t dynamic = llvm::count_if(literals, ShapedType::isDynamic);
  if (dynamic != values.size())
    return op->emitOpError("has ") << dynamic << " dynamic indices but " << values.size() << " operands for them";
  return success();
}

LogicalResult verifyLoopIndices(Operation *op, size_t expected) {
  Region &body = op->getRegion(0);
  if (body.getNumArguments() != expected || !llvm::all_of(body.getArgumentTypes(), llvm::IsaPred<IndexType>))
    return op->emitOpError("needs ") << expected << " indices of type index, but has " << body.getNumArguments();
  return success();
}

LogicalResult verifyExtents(Operation *op, MemRefType type, ValueRange extents) {
  if (type.getNumDynamicDims() != extents.size())
    return op->emitOpError("has ") << extents.size() << " operands for the " << type.getNumDynamicDims()
                                   << " dynamic extents of " << type;
  if (!type.getLayout().isIdentity() || type.getMemorySpace())
    return op->emitOpError("takes a memref with no layout map or memory space, not ") << type;
  return success();
}

LogicalResult verifySubscripts(Operation *op, MemRefType base, ArrayRef<int64_t> starts, ArrayRef<int32_t> edges) {
  if (starts.size() != size_t(base.getRank()))
    return op->emitOpError("has ") << starts.size() << " subscripts for a buffer of rank " << base.getRank();
  if (edges.size() != starts.size() || !llvm::all_of(edges, [](int32_t id) { return symbolizeEdge(id).has_value(); }))
    return op->emitOpError("needs a valid edge for each subscript");
  return success();
}

LogicalResult verifyRings(Operation *op) {
  if (op->getNumOperands() == 0)
    return op->emitOpError("needs a ring");
  for (Value ring : op->getOperands()) {
    auto let = ring.getDefiningOp<LetOp>();
    if (!let || !let.getSlots())
      return op->emitOpError("takes only buffers from a `texpr.let` with `ring`");
    uint64_t first = *op->getOperand(0).getDefiningOp<LetOp>().getSlots();
    if (*let.getSlots() != first)
      return op->emitOpError("takes rings of one depth, not ") << first << " and " << *let.getSlots();
  }
  return success();
}

enum Family : unsigned { Bool = 1, Int = 2, Float = 4, Narrow = 8, Any = 15 };

Family familyOf(Type type) {
  if (type.isInteger(1))
    return Bool;
  if (!type.isIndex() && type.getIntOrFloatBitWidth() < 32)
    return Narrow;
  return isa<FloatType>(type) ? Float : Int;
}

struct Rule {
  unsigned arity;
  unsigned families;
  bool givesBool = false;
};

Rule ruleOf(Kind kind) {
  switch (kind) {
  case Kind::ADD: case Kind::SUB: case Kind::MUL: case Kind::DIV: case Kind::REM: case Kind::MIN: case Kind::MAX:
    return {2, Int | Float};
  case Kind::NEG: case Kind::ABS:
    return {1, Int | Float};
  case Kind::CDIV: case Kind::TILES: case Kind::SHL: case Kind::SHR:
    return {2, Int};
  case Kind::POPCOUNT: case Kind::CLZ:
    return {1, Int};
  case Kind::AND: case Kind::OR: case Kind::XOR:
    return {2, Bool | Int};
  case Kind::NOT:
    return {1, Bool | Int};
  case Kind::PREFER:
    return {1, Bool};
  case Kind::EQ: case Kind::NE:
    return {2, Bool | Int | Float, true};
  case Kind::LT: case Kind::LE: case Kind::GT: case Kind::GE:
    return {2, Int | Float, true};
  case Kind::ISNAN: case Kind::ISINF:
    return {1, Float, true};
  case Kind::SELECT:
    return {3, Any};
  case Kind::CAST: case Kind::BITCAST:
    return {1, Any};
  case Kind::POW: case Kind::ATAN2: case Kind::HYPOT:
    return {2, Float};
  case Kind::FMA:
    return {3, Float};
  default:
    return {1, Float};
  }
}

unsigned bitsOf(Type type) { return type.isIndex() ? 64 : type.getIntOrFloatBitWidth(); }

} // namespace

LogicalResult ParOp::verify() {
  if (failed(verifyIndices(*this, getStaticExtents(), getDynamicExtents())) ||
      failed(verifyLoopIndices(*this, getStaticExtents().size())))
    return failure();
  bool hasTeams = getScopeId() == Scope::GRID || getScopeId() == Scope::CLUSTER;
  if (getClusterBlocks() ? !hasTeams : getScopeId() == Scope::CLUSTER)
    return emitOpError("takes `cluster` only with the scope `grid` or `cluster`, and the latter needs it");
  // CUDA C++ Programming Guide, "Thread Block Clusters": the portable size.
  if (int64_t blocks = getClusterBlocks().value_or(1); blocks < 1 || blocks > 8)
    return emitOpError("needs a cluster of 1 to 8 blocks, not ") << blocks;
  if (getThreadCount() && !hasTeams && getScopeId() != Scope::GRID_THREADS)
    return emitOpError("takes `threads` only with a grid scope");
  if (int64_t threads = getThreadCount().value_or(32); threads < 32 || threads > 1024 || threads % 32)
    return emitOpError("needs a multiple of 32 threads up to 1024, not ") << threads;
  return success();
}

LogicalResult SeqOp::verify() {
  ArrayRef<int64_t> bounds = getStaticBounds();
  if (bounds.size() != 3)
    return emitOpError("needs a lower bound, an upper bound and a step");
  if (failed(verifyIndices(*this, bounds, getDynamicBounds())) || failed(verifyLoopIndices(*this, 1)))
    return failure();
  if (!ShapedType::isDynamic(bounds[2]) && bounds[2] < 1)
    return emitOpError("needs a positive step, not ") << bounds[2];
  if (getUnroll() && (!getDynamicBounds().empty() || getUntil()))
    return emitOpError("can unroll only between literal bounds, with no `until`");
  return success();
}

void SeqOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &flag : getUntilMutable())
    effects.emplace_back(MemoryEffects::Read::get(), &flag);
}

LogicalResult LetOp::verify() {
  if (getSlots() && getLevelId() != Level::SHARED)
    return emitOpError("can be a ring only in shared memory");
  return verifyExtents(*this, getBuffer().getType(), getDynamicExtents());
}

LogicalResult ViewOp::verify() {
  MemRefType base = getBase().getType();
  if (failed(verifySubscripts(*this, base, getStaticStarts(), getEdgeIds())) ||
      failed(verifySubscripts(*this, base, getStaticExtents(), getEdgeIds())) ||
      failed(verifyIndices(*this, getStaticStarts(), getDynamicStarts())) ||
      failed(verifyIndices(*this, getStaticExtents(), getDynamicExtents())))
    return failure();
  SmallVector<int64_t> kept;
  for (int64_t extent : getStaticExtents()) {
    if (extent < kDropped && !ShapedType::isDynamic(extent))
      return emitOpError("has the negative extent ") << extent;
    if (extent != kDropped)
      kept.push_back(extent);
  }
  Type window = MemRefType::get(kept, base.getElementType());
  Type expected = kept.empty() && !isa<MemRefType>(getType()) ? base.getElementType() : window;
  if (getType() != expected)
    return emitOpError("gives ") << expected << ", not " << getType();
  if (getPad() && getPad().getType() != base.getElementType())
    return emitOpError("pads a buffer of ") << base.getElementType() << " with " << getPad().getType();
  return success();
}

void ViewOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!isa<MemRefType>(getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getBaseMutable());
}

LogicalResult BindOp::verify() {
  MemRefType base = getBase().getType();
  bool fills = getStaticStarts().empty() && getEdgeIds().empty();
  if ((!fills && failed(verifySubscripts(*this, base, getStaticStarts(), getEdgeIds()))) ||
      failed(verifyIndices(*this, getStaticStarts(), getDynamicStarts())))
    return failure();
  Type type = getValue().getType();
  if (!getCombinerId()) {
    if (type != base.getElementType())
      return emitOpError("writes ") << type << " to a buffer of " << base.getElementType();
    return success();
  }
  Kind kind = *getCombinerId();
  if (!llvm::is_contained({Kind::ADD, Kind::MUL, Kind::MIN, Kind::MAX, Kind::AND, Kind::OR, Kind::XOR}, kind))
    return emitOpError("cannot combine with `") << stringifyKind(kind) << "`";
  if (!(ruleOf(kind).families & familyOf(type)))
    return emitOpError("cannot do `") << stringifyKind(kind) << "` in " << type;
  return success();
}

LogicalResult ElemwiseOp::verify() {
  Kind kind = getKindId();
  Rule rule = ruleOf(kind);
  TypeRange types = getInputs().getTypes();
  if (types.size() != rule.arity)
    return emitOpError("`") << stringifyKind(kind) << "` takes " << rule.arity << " operands, not " << types.size();
  if (kind == Kind::SELECT) {
    if (!types.front().isInteger(1))
      return emitOpError("`select` needs an i1 condition, not ") << types.front();
    types = types.drop_front();
  }
  if (!llvm::all_equal(types))
    return emitOpError("needs operands of one type, not ") << types;
  Type type = types.front();
  if (!(rule.families & familyOf(type)))
    return emitOpError("cannot do `") << stringifyKind(kind) << "` in " << type;
  if (kind == Kind::BITCAST && bitsOf(type) != bitsOf(getType()))
    return emitOpError("cannot keep the bits of ") << type << " in " << getType();
  Type expected = rule.givesBool ? IntegerType::get(getContext(), 1) : type;
  if (kind != Kind::CAST && kind != Kind::BITCAST && getType() != expected)
    return emitOpError("gives ") << expected << ", not " << getType();
  return success();
}

LogicalResult ShapeOp::verify() {
  if (!isa<BlockArgument>(getBase()))
    return emitOpError("takes only an argument of the function");
  return verifyExtents(*this, getBase().getType(), getDynamicExtents());
}

LogicalResult TileOp::verify() {
  if (auto choices = getChoices(); choices && (choices->empty() || *llvm::min_element(*choices) < 1))
    return emitOpError("needs positive choices");
  return success();
}

LogicalResult ProduceOp::verify() { return verifyRings(*this); }
LogicalResult ConsumeOp::verify() { return verifyRings(*this); }
LogicalResult DrainOp::verify() { return verifyRings(*this); }

LogicalResult RegistersOp::verify() {
  // PTX ISA, "setmaxnreg".
  if (int64_t count = getCount(); count < 24 || count > 256 || count % 8)
    return emitOpError("needs a multiple of 8 from 24 to 256, not ") << count;
  return success();
}

LogicalResult BarrierOp::verify() {
  if (auto scope = getScopeId(); scope == Scope::GRID || scope == Scope::GRID_THREADS || scope == Scope::THREAD)
    return emitOpError("cannot be of the scope `") << stringifyScope(*scope) << "`";
  return success();
}

LogicalResult InstructionOp::verify() {
  TypeRange types = getInputs().getTypes();
  for (int64_t position : getWrites().value_or(ArrayRef<int64_t>()))
    if (position < 0 || size_t(position) >= types.size() || !isa<MemRefType>(types[position]))
      return emitOpError("writes operand ") << position << ", which is no buffer";
  if (getPure() && (!getOutput() || llvm::any_of(types, llvm::IsaPred<MemRefType>)))
    return emitOpError("can be `pure` only with a result and no buffers");
  return success();
}

void InstructionOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getPure()) {
    effects.emplace_back(MemoryEffects::Read::get());
    effects.emplace_back(MemoryEffects::Write::get());
  }
}

LogicalResult WorkspaceOp::verify() { return verifyExtents(*this, getBuffer().getType(), getDynamicExtents()); }

LogicalResult AliasOp::verify() {
  if (!getDiverts() != !getOther())
    return emitOpError("needs a condition and another tensor, or neither");
  Type seen = getBuffer().getType().getElementType();
  for (Value tensor : {Value(getBase()), Value(getOther())}) {
    Type held = tensor ? cast<MemRefType>(tensor.getType()).getElementType() : seen;
    bool isPacked = held.isIntOrFloat() && held.getIntOrFloatBitWidth() == 4;
    if (held != seen && !(isPacked && seen.isUnsignedInteger(8)))
      return emitOpError("cannot give the elements of ") << tensor.getType() << " another type";
  }
  return verifyExtents(*this, getBuffer().getType(), getDynamicExtents());
}

LogicalResult TensorMapOp::verify() {
  size_t rank = getBase().getType().getRank(), axes = getSteps() ? rank - 2 : 0;
  if (getSteps().value_or(ArrayRef<int64_t>()).size() != axes || getUpper().size() != axes ||
      getLower().value_or(ArrayRef<int64_t>()).size() != axes)
    return emitOpError("needs a step and two corners for each axis of an image, or none");
  if (getBox().size() != (getSteps() ? 2 : rank))
    return emitOpError("has a box of rank ") << getBox().size() << " for " << getBase().getType();
  if (!llvm::is_contained({0, 32, 64, 128}, int64_t(getSwizzleBytes())))
    return emitOpError("needs a swizzle of 0, 32, 64 or 128 bytes, not ") << getSwizzleBytes();
  return success();
}
