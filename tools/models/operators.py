"""Run PyTorch's own samples of the core ATen operators through the importer, and compare the results.

    python -m tools.models.operators [--only conv*,gather] [--samples 12] [--simulate 0.1]

The samples of `torch.testing._internal` run in PyTorch, forwards and backwards, and each call that they make of a core
operator is kept. It needs the package `expecttest`.
"""

import argparse
import fnmatch
import itertools
import pickle
import random
import sys
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import texpr_mlir as texpr
from texpr_mlir.frontend.models.importing import as_array, import_program
from tools.models.running import on_reference

aten = torch.ops.aten
TYPES = (torch.float32, torch.int64, torch.bool, torch.bfloat16)
LEAST_SHARE = 0.95
_UNDEFINED = ("empty", "empty_strided")  # Only their shapes and types are compared.
_NARROW = (torch.bfloat16, torch.float16)
_MOST_ELEMENTS = 20_000
_MOST_SAMPLES = 60  # Of each entry in PyTorch's list.


def core_operators() -> dict[str, list]:
    found = defaultdict(list)
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and overload != "out":
            op = getattr(getattr(aten, packet), overload or "default")
            if torch.Tag.core in op.tags:
                found[packet].append(op)
    return found


class _Recorder(TorchDispatchMode):
    """Keeps one call for each combination of shapes, types and other arguments."""

    def __init__(self):
        super().__init__()
        self.calls, self.source = defaultdict(dict), ""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        given, called = (args, kwargs or {}), op
        op = aten.copy.default if op is aten.copy_.default else op  # Only a traced program has that form.
        leaves = pytree.tree_leaves(given)
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        is_kept = torch.Tag.core in op.tags and op._overloadname != "out"
        is_kept &= all(x.layout is torch.strided and x.numel() <= _MOST_ELEMENTS for x in tensors)
        name = op._schema.name.removeprefix("aten::")
        is_real = not any(x.is_complex() for x in tensors) and not any(isinstance(x, complex) for x in leaves)
        if is_kept and (is_real or "fft" in name):
            key = repr([op, *((x.shape, x.dtype) if isinstance(x, torch.Tensor) else x for x in leaves)])
            copy = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), given)
        else:
            key = None
        if torch.is_inference_mode_enabled() and called._can_decompose():
            with self:
                result = called.decompose(*args, **given[1])
        else:
            result = called(*args, **given[1])
        if key and not any(isinstance(x, torch.Tensor) and x.is_complex() for x in [result] * ("fft" not in name)):
            self.calls[name].setdefault(key, (name.strip("_") in self.source, op, *copy))
        return result


def recorded() -> dict[str, list]:
    from torch.testing._internal.common_methods_invocations import op_db

    recorder = _Recorder()
    for info, dtype in itertools.product(op_db, TYPES):
        if dtype not in info.supported_dtypes("cpu") or info.name.startswith(("linalg", "special", "sparse")):
            continue
        recorder.source, has_gradients = info.name, dtype is torch.float32 and info.supports_autograd
        for sample in itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=has_gradients), _MOST_SAMPLES):
            with suppress(Exception), torch.inference_mode(), recorder:
                info.op(sample.input, *sample.args, **sample.kwargs)
            if has_gradients and info.name.startswith(("nn.functional", "native_")):
                with suppress(Exception):
                    result = pytree.tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))[0]
                    gradient = torch.randn_like(result)
                    with recorder:
                        result.backward(gradient)
    found = defaultdict(list)
    for name, calls in recorder.calls.items():
        for is_own, op, args, kwargs in calls.values():
            call = is_own, str(op), args, {key: x for key, x in kwargs.items() if key != "memory_format"}
            with suppress(TypeError):
                pickle.dumps(call)
                found[name].append(call)
    return found


class _Calls(torch.nn.Module):
    """Its inputs are the tensors of all the calls."""

    def __init__(self, calls):
        super().__init__()
        self.ops = [getattr(getattr(aten, name.split(".")[1]), name.split(".")[2]) for _, name, *_ in calls]
        self.leaves, self.structure = pytree.tree_flatten([call[2:] for call in calls])

    def inputs(self):
        return tuple(x.clone() for x in self.leaves if isinstance(x, torch.Tensor))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        calls = zip(self.ops, pytree.tree_unflatten(leaves, self.structure), strict=True)
        results = [op(*args, **kwargs) for op, (args, kwargs) in calls]
        results = [
            _defined(op, call, x)
            for op, call, x in zip(self.ops, pytree.tree_unflatten(leaves, self.structure), results, strict=True)
        ]
        return [x for x in pytree.tree_leaves(results) if x is not None]


def _defined(op, call, result):
    """What PyTorch promises of a result."""
    args, _ = call
    if op is aten._embedding_bag.default:
        return result[0]
    if op is aten.topk.default:  # Equal values, and with `sorted=False` all, may come in any order.
        axis = args[2] if len(args) > 2 else -1
        return result[0].sort(axis)[0], args[0].gather(axis, result[1]).sort(axis)[0]
    if op is aten.sort.default:
        return result[0], args[0].gather(args[1] if len(args) > 1 else -1, result[1])
    return torch.zeros_like(result) if op._schema.name.removeprefix("aten::") in _UNDEFINED else result


def check(calls, backend: str = "ref") -> None:
    """Raises if the calls do not import, or give other results than PyTorch."""
    module = _Calls(calls)
    expected, inputs = module(*module.inputs()), module.inputs()
    program = torch.export.export(module, inputs)
    arrays = list(map(as_array, module.inputs()))
    if backend == "ref":
        results = on_reference(import_program(program, "model"), arrays)
    else:
        results = pytree.tree_leaves(texpr.from_torch(program, arch="sm_90a")(*arrays, on=backend))
    is_narrow = any(map(_is_narrow, calls))
    # The language may keep more precision than a narrow type has, so PyTorch's answer in `f32` counts too.
    exact = module(*(x.float() if x.dtype in _NARROW else x for x in module.inputs())) if is_narrow else expected
    for got, wanted, better in zip(results, expected, exact, strict=True):
        wanted = as_array(wanted) if isinstance(wanted, torch.Tensor) else np.array(wanted, got.dtype)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"it gives {got.dtype}{got.shape}"
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            continue
        got, wanted, better = (np.array(x, np.float64) for x in (got, wanted, torch.as_tensor(better).double()))
        with np.errstate(invalid="ignore"):
            wanted = np.where(abs(got - better) < abs(got - wanted), better, wanted)
        tolerance, scale = 2e-2 if is_narrow else 1e-4, min(abs(wanted[np.isfinite(wanted)]).max(initial=1), 1e3)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale / 2)


def failures(calls, backend: str) -> list[str]:
    """All the calls of one precision are tried at once, and singly if that fails."""
    try:
        check(calls, backend)
    except Exception as error:
        if len(calls) > 1:
            return [line for call in calls for line in failures([call], backend)]
        shown = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", calls[0][1:])
        return [f"{shown}\n      {type(error).__name__}: {' '.join(str(error).split())[:400]}"]
    return []


def _can_repeat(call) -> bool:
    """In PyTorch itself. A copy of a view lacks the memory around it, which `as_strided` may reach."""
    try:
        (module := _Calls([call]))(*module.inputs())
    except RuntimeError:
        return False
    return True


def _is_narrow(call) -> bool:
    return any(getattr(x, "dtype", x) in _NARROW for x in pytree.tree_leaves(call[2:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="*", help="patterns of operators' names")
    parser.add_argument("--samples", type=int, default=12, help="for each operator")
    parser.add_argument(
        "--simulate", type=float, default=0.1, help="the share of operators that also run on the simulator"
    )
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    cache = Path(f"build/operator-samples-{torch.__version__}.pt")
    if not cache.exists():
        torch.manual_seed(0)
        cache.parent.mkdir(exist_ok=True)
        torch.save(recorded(), cache.with_suffix(".part"))
        cache.with_suffix(".part").replace(cache)
    calls, failed, unsampled = torch.load(cache, weights_only=False), [], []
    names = [name for name in core_operators() if any(fnmatch.fnmatch(name, p) for p in flags.only.split(","))]
    for name in names:
        generator, own = random.Random(f"{flags.seed} {name}"), calls.get(name, [])
        shuffled = sorted(generator.sample(own, len(own)), key=lambda call: not call[0])
        chosen = list(itertools.islice(filter(_can_repeat, shuffled), flags.samples))
        groups = [list(group) for _, group in itertools.groupby(sorted(chosen, key=_is_narrow), _is_narrow)]
        problems = [line for group in groups for line in failures(group, "ref")]
        is_simulated = bool(chosen) and not problems and generator.random() < flags.simulate
        problems += [
            f"on the simulator: {line}" for group in groups * is_simulated for line in failures(group[:3], "sim")
        ]
        verdict = "FAILS" if problems else "passes" + ", on the simulator too" * is_simulated
        print(
            f"{name}: {len(chosen)} samples, {verdict}" if chosen else f"{name}: no samples",
            *problems[:3],
            sep="\n    ",
            flush=True,
        )
        (failed if chosen else unsampled).extend([name] * (bool(problems) or not chosen))
    sampled = len(names) - len(unsampled)
    print(
        f"{sampled - len(failed)} of {sampled} pass\nfail: {' '.join(failed)}\nhave no samples: {' '.join(unsampled)}"
    )
    return int(sampled - len(failed) < LEAST_SHARE * sampled)


if __name__ == "__main__":
    sys.exit(main())
