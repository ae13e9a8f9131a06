"""Find small sizes at which a stub launches each of its kernels, by trying many on a driver that does nothing."""

import ctypes
import random
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import prod
from pathlib import Path

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Passing
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import Shape, split_shapes
from texpr_mlir.runtime.values import Arrays
from tools.bench_stub.idle import APART_BYTES, kernels_launched, load_driver

Sizes = Mapping[str, int]

_MAX_ELEMENTS = 2**25  # In all the tensors of a call.
_MAX_BITS = 34  # Of the product of the sizes.
_TRIES, _MORE_TRIES = 1000, 8000  # To find smaller sizes for what is reached, and any for what is not.
_MAX_SECONDS = 4  # A stub may loop for as long as a size.
_SLIM = 9  # A smaller size leaves loops and tiles nearly untried.


@dataclass(frozen=True)
class Reach:
    sizes: Sizes
    kernels: frozenset[str]

    @property
    def cost(self) -> int:
        factors = (max(size, 2 * _SLIM) * (8 if size < _SLIM else 1) for size in self.sizes.values())
        return prod(factors) << _MAX_BITS * (0 in self.sizes.values())


@cache
def _driver() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        return load_driver(Path(folder))


def entries_at(program: Program, sizes: Sizes) -> list[int]:
    """The stub's `shapes`."""
    signature = program.signature
    entries = sum(parameter.shape_entries for parameter in signature.parameters)
    return program.library.input_shapes([sizes[name] for name in signature.sizes], entries)


def shapes_at(program: Program, entries: list[int]) -> dict[str, Shape]:
    """Those of the results too, unless they depend on data."""
    signature, shapes = program.signature, split_shapes(program.signature.parameters, entries)
    if signature.allocates:
        return shapes
    made = program.library.output_shapes(entries, sum(result.shape_entries for result in signature.results))
    return shapes | split_shapes(signature.results, made)


def launched(program: Program, entries: list[int], values: Arrays | None = None, *, misaligns: bool) -> frozenset[str]:
    """On an H100, by an aligned call and perhaps a misaligned one. A size from data is taken as half the largest.

    Scalars have these `values`, or else are 0.
    """
    driver, signature, library = _driver(), program.signature, program.library
    kernels_launched(driver)  # Forget those of a call that failed.
    ctypes.c_int64.in_dll(driver, "found_size").value = max(entries, default=0) // 2 + 1
    given = [p for p in signature.outputs if p.passing is Passing.MUT or not signature.allocates]
    for misalign in (False, True)[: 1 + misaligns]:
        places = count(APART_BYTES, APART_BYTES)
        inputs = [
            next(places) + p.dtype.size_bytes * misalign
            if p.is_tensor
            else values[p.name].tobytes()
            if values
            else bytes(8)
            for p in signature.inputs
        ]
        outputs = [next(places) + p.dtype.size_bytes * misalign for p in given]
        if signature.allocates:
            allocator = (lambda _, places=places: next(places)), (lambda _: None)
            library.launch_with(allocator, entries, inputs, outputs, signature.results)
        else:
            library.launch(entries, inputs, outputs, next(places))
    return kernels_launched(driver)


def reach(program: Program, wanted: frozenset[str], model: Arrays, *, misaligns: bool) -> list[Reach]:
    """A few sizes that launch as many of `wanted` as can be. `model` has arguments that the program takes."""
    parameters = program.signature.parameters
    known = {str(extent): n for p in parameters for extent, n in zip(p.shape, model[p.name].shape, strict=True)}
    best, end = dict[str, Reach](), time.thread_time() + _MAX_SECONDS
    for tries, sizes in enumerate(_guesses(program.signature.sizes, known, best)):
        if not wanted or not sizes or tries > (_TRIES if len(best) == len(wanted) else _MORE_TRIES):
            break
        if time.thread_time() > end:
            break
        try:
            entries = entries_at(program, sizes)
            counts = list(map(prod, shapes_at(program, entries).values()))
            if sum(counts) > _MAX_ELEMENTS or (0 in counts and tries <= _TRIES):  # Some kernels serve only empty ones.
                continue
            found = Reach(sizes, launched(program, entries, model, misaligns=misaligns) & wanted)
        except LaunchError:  # They break a condition.
            continue
        best |= {kernel: found for kernel in found.kernels if kernel not in best or found.cost < best[kernel].cost}
    chosen, covered = [], set[str]()
    for kernel, found in sorted(best.items(), key=lambda item: (-item[1].cost, item[0])):
        if kernel not in covered:
            chosen.append(found)
            covered |= found.kernels
    return chosen[::-1]


def _guesses(names: Sequence[str], known: Sizes, best: Mapping[str, Reach]) -> Iterator[Sizes]:
    """By turns, sizes from anywhere, and the best so far with one of them changed."""
    generator = random.Random(0)

    def near(bits: float) -> int:
        size = round(2**bits)
        return max(1, generator.choice([size, size // 8 * 8, size // 8 * 8, size // 64 * 64]) or size)

    while True:
        if best and generator.random() < 0.5:
            sizes, name = dict(best[generator.choice(sorted(best))].sizes), generator.choice(names)
            sizes[name] = near((sizes[name].bit_length() - 1) + generator.uniform(-2, 2))
        else:
            weights = {name: generator.expovariate(1) for name in names}
            bits = generator.uniform(4, _MAX_BITS) / (sum(weights.values()) or 1)
            sizes = {
                n: known[n] if n in known and generator.random() < 0.25 else near(bits * weights[n]) for n in names
            }
        yield sizes | {generator.choice(names): 0} if names and generator.random() < 0.05 else sizes
