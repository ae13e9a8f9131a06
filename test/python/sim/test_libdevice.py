"""NVIDIA's maths library, compiled by LLVM. It leans on exact rounding, bit tricks, tables and calls."""

import importlib.metadata
import math
from functools import cache

import numpy as np
import pytest
from mlir import ir, passmanager
from mlir.dialects import gpu

from sim.harness import Unwritten, launch

FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
    "atan2": np.arctan2,
    "fmod": np.fmod,
}
THREADS = 256


@cache
def ptx_for(type):
    """A kernel that writes row `i` of its third buffer with function `i` of the first two."""
    libdevice = importlib.metadata.distribution("nvidia-nvvm").locate_file("nvidia/cu13/nvvm/libdevice/libdevice.10.bc")
    declarations, calls = "", ""
    for row, (name, function) in enumerate(FUNCTIONS.items()):
        arity, symbol = getattr(function, "nin", 1), f"@__nv_{name}{'f' * (type == 'f32')}"
        signature = f"({', '.join([type] * arity)}) -> {type}"
        declarations += f"llvm.func {symbol}{signature}\n"
        calls += f"""%v{row} = llvm.call {symbol}({", ".join(["%a", "%b"][:arity])}) : {signature}
        %p{row} = llvm.getelementptr %mine[{row * THREADS}] : (!llvm.ptr) -> !llvm.ptr, {type}
        llvm.store %v{row}, %p{row} : {type}, !llvm.ptr\n"""
    element = f"[%t] : (!llvm.ptr, i32) -> !llvm.ptr, {type}"
    source = f"""gpu.module @m [#nvvm.target<chip = "sm_80", features = "+ptx83", link = ["{libdevice}"]>] {{
      {declarations}
      llvm.func @k(%x: !llvm.ptr, %y: !llvm.ptr, %out: !llvm.ptr) attributes {{nvvm.kernel}} {{
        %t = nvvm.read.ptx.sreg.tid.x : i32
        %px = llvm.getelementptr %x{element}
        %py = llvm.getelementptr %y{element}
        %mine = llvm.getelementptr %out{element}
        %a = llvm.load %px : !llvm.ptr -> {type}
        %b = llvm.load %py : !llvm.ptr -> {type}
        {calls}
        llvm.return
      }}
    }}"""
    with ir.Context():
        module = ir.Module.parse(source)
        passmanager.PassManager.parse("builtin.module(gpu-module-to-binary{format=isa})").run(module.operation)
        return bytes(gpu.ObjectAttr(module.body.operations[0].attributes["objects"][0]).object).decode().rstrip("\0")


@pytest.mark.parametrize(("type", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_functions_agree_with_numpy_to_a_few_ulps(type, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal, 1e30, -3e9]
    x, y = (random.standard_normal((2, THREADS)) * 10 ** random.uniform(-3, 3, (2, THREADS))).astype(dtype)
    x[: len(edges) ** 2], y[: len(edges) ** 2] = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    out = launch(ptx_for(type), [x, y, Unwritten(len(FUNCTIONS) * THREADS, dtype)], threads=THREADS)[2]
    with np.errstate(all="ignore"):
        for (name, function), actual in zip(FUNCTIONS.items(), out.reshape(-1, THREADS), strict=True):
            expected = function(*[x.astype(float), y.astype(float)][: getattr(function, "nin", 1)]).astype(dtype)
            tolerance = {"rtol": 4 * limits.eps, "atol": 4 * limits.smallest_subnormal}
            np.testing.assert_allclose(actual, expected, err_msg=name, **tolerance)
