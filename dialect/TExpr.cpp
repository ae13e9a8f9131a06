// The dialect's one translation unit: MLIR's headers take most of the build's time, so they are read once.
#include "TExpr.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace texpr;

#include "Syntax.inc"
#include "Verifiers.inc"
#include "Named.inc"

#include "Dialect.cpp.inc"
#include "Enums.cpp.inc"
#define GET_OP_CLASSES
#include "Ops.cpp.inc"

void TExprDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "Ops.cpp.inc"
      >();
}

#include "Bridge.inc"
