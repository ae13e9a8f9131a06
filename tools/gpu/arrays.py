"""Call programs on the arrays of real libraries, as the manual says that a user can. All answers are exact."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

from texpr_mlir.base.supervisor import announce
from texpr_mlir.runtime.dlpack import is_on_gpu
from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.timing import time_program
from texpr_mlir.runtime.values import convert_arguments

SOURCES = {
    "scale": """pub fn scale(x: f32[R, C], alpha: f32): (y: f32[R, C], total: f32[]) {
        y(r, c) = alpha * x(r, c)
        total() +=! x(r, c)
    }""",
    "bump": "pub fn bump(mut seen: f32[R, C]) { seen(r, c) += 1 }",
}
_CHECK_S = 120  # A library compiles its own kernels at their first use.
_X = (np.arange(24 * 40, dtype=np.float32) % 7 - 3).reshape(24, 40)


@dataclass(frozen=True)
class _Trial:
    module: Any
    programs: Mapping[str, Program]
    put: Callable[[np.ndarray], Any]
    get: Callable[[Any], Any]

    def expect(self, got: Any, right: Any) -> None:
        assert is_on_gpu(got) or self.module is np, f"the result is not on the GPU, but a {type(got)}"
        np.testing.assert_array_equal(np.asarray(self.get(got), np.float32), np.asarray(right, np.float32), strict=True)

    def expect_scaled(self, results: Any, x: np.ndarray) -> None:
        for got, right in zip(results, (2 * x, x.sum()), strict=True):
            self.expect(got, right)


def _results_and_a_scalar(trial: _Trial) -> None:
    for x in (_X, _X[:0]):
        trial.expect_scaled(trial.programs["scale"](trial.put(x), 2.0), x)


def _a_product_in_bf16(trial: _Trial) -> None:
    a, b = (trial.put(x.astype(ml_dtypes.bfloat16, order="C")) for x in (_X, _X.T))
    trial.expect(trial.programs["product"](a, b), (_X @ _X.T).astype(ml_dtypes.bfloat16))


def _a_shape_from_data(trial: _Trial) -> None:
    x = _X.reshape(-1)
    trial.expect(trial.programs["select"](trial.put(x), trial.put(x > 0)), x[x > 0])


def _an_update_in_place(trial: _Trial) -> None:
    trial.programs["bump"](seen := trial.put(_X))
    trial.expect(seen, _X + 1)


def _the_timing_of_a_graph(trial: _Trial) -> None:
    """As `texpr bench` and `texpr tune` do it."""
    program = trial.programs["scale"]
    with Gpu() as gpu:
        [time_us] = time_program(gpu, program, convert_arguments(program.signature, {"x": _X, "alpha": 2}), 1)
    assert time_us > 0, f"it took {time_us} us"


def _a_stream_of_cupy(trial: _Trial) -> None:
    with trial.module.cuda.Stream(non_blocking=True):
        trial.expect_scaled(trial.programs["scale"](trial.put(_X) + 1, 2.0), _X + 1)


def _a_graph_of_pytorch(trial: _Trial) -> None:
    torch, x = trial.module, trial.put(_X)
    trial.programs["scale"](x, 2.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = trial.programs["scale"](x, 2.0)
    x += 1
    graph.replay()
    trial.expect_scaled(results, _X + 1)


def _a_compiled_operator(trial: _Trial) -> None:
    scale = trial.programs["scale"].as_torch_op()
    compiled = trial.module.compile(lambda x: scale(x + 1, 2.0), fullgraph=True)
    trial.expect_scaled(compiled(trial.put(_X)), _X + 1)


_COMMON = [_results_and_a_scalar, _a_shape_from_data]
_CHECKS = {
    "numpy": [*_COMMON, _a_product_in_bf16, _an_update_in_place, _the_timing_of_a_graph],
    "torch": [*_COMMON, _a_product_in_bf16, _an_update_in_place, _a_compiled_operator, _a_graph_of_pytorch],
    "cupy": [*_COMMON, _an_update_in_place, _a_stream_of_cupy],
    "jax": [*_COMMON, _a_product_in_bf16],
}


def failures_of(library: str, programs: Mapping[str, Program]) -> Iterator[str]:
    module = import_module(library)

    def to_torch(x: np.ndarray) -> Any:
        return module.from_numpy(x.astype(np.float32)).to("cuda", getattr(module, x.dtype.name))

    ways = {
        "numpy": (np.copy, np.asarray),
        "torch": (to_torch, lambda x: x.float().cpu().numpy()),
        "cupy": (lambda x: module.asarray(x), lambda x: x.get()),
        "jax": (lambda x: module.device_put(x, module.devices("gpu")[0]), np.asarray),
    }
    for check in _CHECKS[library]:
        announce(name := check.__name__.replace("_", " ").strip(), _CHECK_S)
        try:
            check(_Trial(module, programs, *ways[library]))
        except Exception as error:  # Each library has its own, and one visit should show all that is wrong.
            yield "".join(
                [f"{name}: ", *traceback.format_exception_only(error), *traceback.format_tb(error.__traceback__)[-2:]]
            )
