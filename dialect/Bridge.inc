// What the upstream Python bindings lack. python/texpr_mlir/dialect/native.py calls these through ctypes.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/SetVector.h"

#define TEXPR_EXPORT extern "C" __attribute__((visibility("default")))

// Gives 0 on success.
using PassCallback = int (*)(MlirOperation, MlirStringRef options);

namespace {

// A pass whose body is a callback, so that Python passes have names in MLIR's own registry.
class CallbackPass : public OperationPass<> {
public:
  CallbackPass(TypeID id, std::string name, PassCallback callback)
      : OperationPass<>(id), name(std::move(name)), callback(callback) {}

  StringRef getName() const override { return name; }
  StringRef getArgument() const override { return name; }

  std::unique_ptr<Pass> clonePass() const override {
    auto copy = std::make_unique<CallbackPass>(getTypeID(), name, callback);
    copy->options = options;
    return copy;
  }

  LogicalResult initializeOptions(StringRef text, function_ref<LogicalResult(const Twine &)>) override {
    options = text.str();
    return success();
  }

  void runOnOperation() override {
    if (callback(wrap(getOperation()), wrap(StringRef(options))) != 0)
      signalPassFailure();
  }

private:
  std::string name, options;
  PassCallback callback;
};

} // namespace

TEXPR_EXPORT void texprRegisterDialect(MlirDialectRegistry registry) { unwrap(registry)->insert<TExprDialect>(); }

TEXPR_EXPORT void texprRegisterPass(const char *name, PassCallback callback) {
  static TypeIDAllocator ids;
  registerPass([id = ids.allocate(), name = std::string(name), callback] {
    return std::make_unique<CallbackPass>(id, name, callback);
  });
}

// Inserts a copy of `op` in `block`, before `before` or at the end if that is null, reading `to[n]` for `from[n]`.
TEXPR_EXPORT MlirOperation texprClone(MlirOperation op, MlirBlock block, MlirOperation before, intptr_t count,
                                      MlirValue *from, MlirValue *to) {
  IRMapping mapping;
  for (intptr_t n = 0; n < count; ++n)
    mapping.map(unwrap(from[n]), unwrap(to[n]));
  Operation *copy = unwrap(op)->clone(mapping);
  unwrap(block)->getOperations().insert(before.ptr ? unwrap(before)->getIterator() : unwrap(block)->end(), copy);
  return wrap(copy);
}

// Finds the ops in `op`, itself included, that have one of `count` names: outer ones and earlier ones first. Gives
// their number. They stay in `*found` until the thread's next call.
TEXPR_EXPORT intptr_t texprFind(MlirOperation op, intptr_t count, const char **names, Operation ***found) {
  static thread_local std::vector<Operation *> matches;
  SmallVector<StringRef> wanted(names, names + count);
  matches.clear();
  unwrap(op)->walk<WalkOrder::PreOrder>([&](Operation *inner) {
    if (llvm::is_contained(wanted, inner->getName().getStringRef()))
      matches.push_back(inner);
  });
  *found = matches.data();
  return matches.size();
}

// Likewise, the ops of `block` that have regions.
TEXPR_EXPORT intptr_t texprNests(MlirBlock block, Operation ***found) {
  static thread_local std::vector<Operation *> nests;
  nests.clear();
  for (Operation &op : *unwrap(block))
    if (op.getNumRegions())
      nests.push_back(&op);
  *found = nests.data();
  return nests.size();
}

// Likewise, the values from outside `op` that it or any op in it uses, in the order of their first use.
TEXPR_EXPORT intptr_t texprFreeValues(MlirOperation op, const Value **found) {
  static thread_local llvm::SetVector<Value> values;
  values.clear();
  unwrap(op)->walk<WalkOrder::PreOrder>([&](Operation *inner) {
    for (Value value : inner->getOperands())
      if (!unwrap(op)->isAncestor(value.getParentBlock()->getParentOp()))
        values.insert(value);
  });
  *found = values.getArrayRef().data();
  return values.size();
}

// Erases those of the ops that `texprFind` would find whose results nothing uses, later ones first. Of the
// instructions, it takes only the pure.
TEXPR_EXPORT void texprEraseUnused(MlirOperation op, intptr_t count, const char **names) {
  Operation **found;
  for (intptr_t left = texprFind(op, count, names, &found); left--;)
    if (found[left]->use_empty() && (!isa<texpr::InstructionOp>(found[left]) || found[left]->hasAttr("pure")))
      found[left]->erase();
}

// The generic form of `op`, which stays until the thread's next call. The bindings' printer calls Python for each word.
TEXPR_EXPORT const char *texprPrint(MlirOperation op) {
  static thread_local std::string text;
  text.clear();
  llvm::raw_string_ostream stream(text);
  unwrap(op)->print(stream, OpPrintingFlags().printGenericOpForm().useLocalScope());
  return text.c_str();
}

// Unlike the C API's parser, this takes the name that locations give for the text. Gives null on failure.
TEXPR_EXPORT MlirModule texprParseModule(MlirContext context, const char *text, size_t length, const char *name) {
  return wrap(parseSourceString<ModuleOp>(StringRef(text, length), unwrap(context), name).release());
}
