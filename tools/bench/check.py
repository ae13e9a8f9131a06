"""The step that needs neither a GPU nor PyTorch: see what each row launches, and simulate it at smaller sizes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np

import texpr_mlir as texpr
from texpr_mlir.files.manifest import Signature
from texpr_mlir.runtime.staging import Shape
from texpr_mlir.sim import Simulator
from tools.bench.rehearsal import Launch, input_shapes, rehearse, shapes_at
from tools.bench.row import Row

Sizes = Mapping[str, int]

_ELEMENTS = 2**12  # In the largest tensor of a row that is scaled down, roughly.
_MAX_ELEMENTS = 2**22  # In the largest tensor that is simulated at all.
_FEW_POINTS, _MAX_POINTS = 2**16, 2**30  # In the product of the sizes.
_MULTIPROCESSORS = 32
_LEAST_IMAGE = 24  # It must hold a filter.


def check(rows: Sequence[Row], arch: str) -> int:
    programs: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        programs.setdefault((row.source, row.fn, row.dtype), []).append(row)
    right = 0
    for alike in programs.values():
        checker = None
        for row in alike:
            try:
                checker = checker or _Checker(row, arch)
                is_right, report = checker.check(row.sizes)
            except (texpr.CompileError, texpr.LaunchError) as error:
                is_right, report = False, str(error)
            print(f"{row.name}: {'right' if is_right else 'WRONG'}; {report}", flush=True)
            right += is_right
    print(f"{right} of {len(rows)} rows are right")
    return int(right < len(rows))


def _reduced(size: int, most: int) -> int:
    """It keeps its remainder by 8, so rows are aligned if they were."""
    most = max(most // 8 * 8, 8)
    return size if size <= most else most - 8 + (size % 8 or 8)


def _lengths(signature: Signature) -> set[str]:
    """The sizes of rows."""
    return {str(tensor.shape[-1]) for tensor in (*signature.parameters, *signature.results) if tensor.shape}


def _smaller(signature: Signature, name: str, size: int, most: int) -> int:
    most = max(most, _LEAST_IMAGE if name in ("H", "W") else 2)
    if found := re.search(rf"\b{name} % (\d+) == 0", "\n".join(signature.conditions)):
        return min(size, -(-most // int(found[1])) * int(found[1]))
    return _reduced(size, most) if name in _lengths(signature) else min(size, most)


def scaled_down(signature: Signature, sizes: Sizes) -> Sizes:
    """Small enough for the simulator."""
    most = round(_ELEMENTS ** (1 / max(len(tensor.shape) for tensor in (*signature.parameters, *signature.results))))
    return {name: _smaller(signature, name, size, most) for name, size in sizes.items()}


class _Checker:
    """For the rows of one program, which share its build. Those that launch alike share a run."""

    def __init__(self, row: Row, arch: str):
        self._program, self._arch = texpr.compile(row.source, row.fn, dtype=row.dtype, arch=arch), arch
        self._signature, self._data, self._roundings = self._program.signature, row.data, row.roundings
        self._verdicts: dict[object, tuple[bool, str]] = {}

    def check(self, sizes: Sizes) -> tuple[bool, str]:
        if self._program.signature.allocates:
            return self._is_right(scaled_down(self._signature, sizes)), "its launches depend on data"
        launches = rehearse(self._program, sizes, self._arch)
        key = _kernels(launches), tuple(sizes[name] % 8 for name in sorted(_lengths(self._signature) & set(sizes)))
        if key not in self._verdicts:
            small, remark = self._least_with(key[0], sizes), ""
            if prod(small.values()) > _MAX_POINTS or max(map(prod, self._shapes(small))) > _MAX_ELEMENTS:
                small, remark = (
                    scaled_down(self._signature, sizes),
                    "; other kernels were simulated, as these need large sizes",
                )
            self._verdicts[key] = self._is_right(small), remark
        return self._verdicts[key][0], _describe(launches) + self._verdicts[key][1]

    def _shapes(self, sizes: Sizes) -> Iterable[Shape]:
        return shapes_at(self._program, sizes).values()

    def _least_with(self, kernels: tuple[str, ...], sizes: Sizes) -> Sizes:
        """Halve the largest size that can be, for as long as the stub launches the same kernels."""
        names = set(sizes)
        while names and prod(sizes.values()) > _FEW_POINTS:
            name = max(sorted(names), key=sizes.__getitem__)
            smaller = {**sizes, name: _smaller(self._signature, name, sizes[name], sizes[name] // 2)}
            if smaller != sizes and _kernels(rehearse(self._program, smaller, self._arch)) == kernels:
                sizes, names = smaller, set(sizes)
            else:
                names.remove(name)
        return sizes

    def _is_right(self, sizes: Sizes) -> bool:
        """On small whole numbers, whose sums are exact in any order."""
        program, rng, shapes = self._program, np.random.default_rng(0), input_shapes(self._program, sizes)
        inputs = {name: rng.integers(-2, 3, shape).astype(np.float32) for name, shape in shapes.items()}
        inputs |= self._data(sizes)
        with Simulator(self._arch, multiprocessors=_MULTIPROCESSORS) as simulator:
            expected, outputs = program.run(inputs, on="ref"), program.run(inputs, on=simulator)
        pairs = [[np.asarray(side[name], float) for side in (outputs, expected)] for name in expected]
        slack = 2**-8 * (self._roundings - 1)
        return all(np.allclose(got, right, 2**-7, 1e-3 + slack * np.abs(right).max(initial=0)) for got, right in pairs)


def _kernels(launches: Sequence[Launch]) -> tuple[str, ...]:
    return tuple(launch.kernel for launch in launches)


def _describe(launches: Sequence[Launch]) -> str:
    units = "on" if any(launch.uses_tensor_cores for launch in launches) else "without"
    return f"{units} tensor cores: {', '.join(f'{launch.kernel} in {launch.blocks} blocks' for launch in launches)}"
