"""Run MLIR text through passes, the reference and the simulator."""

import ml_dtypes
import numpy as np

import texpr_mlir as texpr
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.pipelines import driver, plugins
from texpr_mlir.pipelines.compile import parse_mlir

NUMPY = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i1": np.bool_}
NUMPY |= {f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)}
NUMPY |= {f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 32)}


def parse(text):
    return parse_mlir(text, "model.mlir")


def transformed(module, *passes):
    with module.context:
        driver.run(module, plugins.steps_of(passes))
    return module


def op_names(module):
    return [op.operation.name for op in nested(module.operation)]


def checked(module):
    return Compilation(parse(module) if isinstance(module, str) else module, None, None)


def outputs(module, *arguments):
    """What the reference gives for the `mut` parameters and the results, in order."""
    compilation = checked(module)
    [name] = compilation.names
    names = [parameter.name for parameter in compilation.signature(name).parameters]
    return list(compilation.run_reference(name, dict(zip(names, map(np.asarray, arguments), strict=True))).values())


def simulated(text, *arguments):
    results = texpr.compile(parse(text), arch="sm_90a")(*arguments, on="sim")
    return list(results) if isinstance(results, tuple) else [results]


def sample(rng, shape, dtype="f32"):
    """Small positive integers, on which every order of summation gives the same bits."""
    return rng.integers(1, 6, shape).astype(NUMPY[dtype])


def shaped(kind, shape, dtype):
    return f"{kind}<{''.join(f'{extent}x' for extent in shape)}{dtype}>"
