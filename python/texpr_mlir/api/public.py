"""The names that `texpr_mlir` offers for building functions and writing scripts, the named ops aside."""

from texpr_mlir.api.eager import comprehension
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.python.builder import Builder
from texpr_mlir.frontend.python.comprehensions import einsum
from texpr_mlir.frontend.python.control import array, otherwise, par, require, seq, unroll_range, vectorize_range, when
from texpr_mlir.frontend.python.functions import (
    cos,
    erf,
    exp,
    gelu,
    log,
    maximum,
    minimum,
    random,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    tanh,
    uniform,
    where,
)
from texpr_mlir.frontend.python.gradients import differentiable, grad, stop_grad
from texpr_mlir.frontend.python.hardware import consume, cuda, drain, extern, padded, produce, ptx
from texpr_mlir.frontend.python.marks import marked
from texpr_mlir.frontend.python.script import Script, derivative, script
from texpr_mlir.frontend.python.sizes import size, sizes
from texpr_mlir.frontend.python.sorting import argsort, sort, topk
from texpr_mlir.frontend.python.values import ArrayType, ElementType, Value, tensor

__all__ = [
    "ArrayType",
    "Builder",
    "ElementType",
    "Script",
    "Value",
    "argsort",
    "array",
    "bf16",
    "bool",
    "comprehension",
    "consume",
    "cos",
    "cuda",
    "derivative",
    "differentiable",
    "drain",
    "einsum",
    "erf",
    "exp",
    "extern",
    "f4e2m1",
    "f8e4m3",
    "f8e5m2",
    "f8e8m0",
    "f16",
    "f32",
    "f64",
    "gelu",
    "grad",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "log",
    "marked",
    "maximum",
    "minimum",
    "otherwise",
    "padded",
    "par",
    "produce",
    "ptx",
    "random",
    "relu",
    "require",
    "rsqrt",
    "script",
    "seq",
    "sigmoid",
    "silu",
    "sin",
    "size",
    "sizes",
    "sort",
    "sqrt",
    "stop_grad",
    "tanh",
    "tensor",
    "topk",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
    "uniform",
    "unroll_range",
    "vectorize_range",
    "when",
    "where",
]

bool = ElementType(DType.BOOL)
i4 = ElementType(DType.I4)
u4 = ElementType(DType.U4)
i8 = ElementType(DType.I8)
u8 = ElementType(DType.U8)
i16 = ElementType(DType.I16)
u16 = ElementType(DType.U16)
i32 = ElementType(DType.I32)
u32 = ElementType(DType.U32)
i64 = ElementType(DType.I64)
u64 = ElementType(DType.U64)
f4e2m1 = ElementType(DType.F4E2M1)
f8e8m0 = ElementType(DType.F8E8M0)
f8e4m3 = ElementType(DType.F8E4M3)
f8e5m2 = ElementType(DType.F8E5M2)
f16 = ElementType(DType.F16)
bf16 = ElementType(DType.BF16)
f32 = ElementType(DType.F32)
f64 = ElementType(DType.F64)
