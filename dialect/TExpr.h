// The generated declarations of the dialect, and the directives that its assembly formats call.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Dialect.h.inc"
#include "Enums.h.inc"
#define GET_OP_CLASSES
#include "Ops.h.inc"

namespace texpr {

// In a view's static extents: the subscript is a bare index, and drops its dimension.
constexpr int64_t kDropped = -1;

} // namespace texpr
