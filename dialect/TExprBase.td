// The dialect, its enumerations and the types that its ops take.
#ifndef TEXPR_BASE_TD
#define TEXPR_BASE_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def TExpr_Dialect : Dialect {
  let name = "texpr";
  let cppNamespace = "::texpr";
  let summary = "Tensor programs, from plain loops to schedules for a GPU";
  let description = [{
    The ops have memory semantics. A buffer is a `memref` whose elements are dense and row-major unless its `let`
    gives a layout. Signless integers are signed, `uiN` are unsigned, and `i1` is `bool`. Extents and indices have
    type `index`, and may be written as literals wherever an op takes one. Constants are `arith.constant`;
    conditions and `while` loops are `scf.if` and `scf.while`; structured statements are `linalg.generic`.

    An entry point is a `func.func` with no results. Each argument has a `texpr.name` and a `texpr.role`:

    | Role | Argument |
    |---|---|
    | `extent` | a size read from a shape: `texpr.from = array<i64: argument, dimension, offset>` says that this dimension of that argument is the size plus `offset` |
    | `size` | a parameter of type `size` |
    | `in` | a read-only tensor, or a scalar |
    | `mut` | a tensor that is updated in place |
    | `out` | a result, which holds anything on entry; messages call it by its `texpr.label`, if it has one |
  }];
}

class TExpr_Op<string mnemonic, list<Trait> traits = []> : Op<TExpr_Dialect, mnemonic, traits>;

class TExpr_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(n, !range(cases), I32EnumAttrCase<!toupper(cases[n]), n, cases[n]>)> {
  let cppNamespace = "::texpr";
}

def TExpr_Kind : TExpr_Enum<"Kind", "a function of scalars", [
  "add", "sub", "mul", "div", "rem", "cdiv", "tiles", "neg", "abs", "min", "max",
  "and", "or", "xor", "not", "shl", "shr", "popcount", "clz",
  "eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf",
  "select", "cast", "bitcast",
  "floor", "ceil", "round", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "pow",
  "sin", "cos", "atan2", "tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh", "fma", "prefer",
  "tan", "asin", "acos", "atan", "sinh", "cosh", "erfc", "cbrt", "exp10", "log10", "hypot"]>;

def TExpr_Level : TExpr_Enum<"Level", "a level of memory", ["global", "shared", "reg"]>;

def TExpr_Scope : TExpr_Enum<"Scope", "the hardware that takes a loop's iterations",
                             ["grid", "grid_threads", "warpgroup", "thread", "warp", "cluster", "block"]>;

def TExpr_Edge : TExpr_Enum<"Edge", "what a subscript does outside its dimension",
                            ["inside", "pad", "check", "unchecked"]>;

def TExpr_Scalar : AnyTypeOf<[Index, I1, I<4>, UI<4>, I8, UI8, I16, UI16, I32, UI32, I64, UI64,
                              F4E2M1FN, F8E8M0FNU, F8E4M3FN, F8E5M2, F16, BF16, F32, F64], "scalar">;
def TExpr_Buffer : MemRefOf<[TExpr_Scalar]>;

#endif
