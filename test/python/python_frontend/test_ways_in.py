"""However a product is written, it meets the same optimiser."""

import re
from functools import cache

import pytest

import texpr_mlir as t
from texpr_mlir.bundle.compilation import Compilation

M, N, K = t.sizes("M N K")
TEXT = "pub fn product(a: bf16[M, K], b: bf16[K, N]): bf16[M, N] { c(i, j) +=! a(i, k) * b(k, j) }"


def built(body):
    builder = t.Builder()
    with builder.function("product", a=t.bf16[M, K], b=t.bf16[K, N]) as (a, b):
        builder.returns(body(a, b), types=[t.bf16[M, N]])
    return builder.module()


def with_blocks(a, b):
    c = t.array((M, N), t.bf16)
    with t.par(M, N) as (i, j):
        total = t.array((), t.f32)
        with t.seq(K) as k:
            total += a[i, k] * b[k, j]
        c[i, j] = total
    return c


@t.script
def loops(a: t.bf16[M, K], b: t.bf16[K, N]):
    c = t.array((M, N), t.bf16)
    for i in range(M):
        for j in range(N):
            total = 0.0
            for k in range(K):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


@t.script
def operator(a: t.bf16[M, K], b: t.bf16[K, N]) -> t.bf16[M, N]:
    return a @ b


def main_loop(module):
    """The opcodes of the shortest loop that multiplies."""
    compilation = Compilation(module, None, None)
    [lowered] = compilation.lower(compilation.names[0], ["sm_90a"])
    lines = [line.strip() for line in lowered.ptx.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    jumps = [
        (labels.get(found[1], at), at)
        for at, line in enumerate(lines)
        if (found := re.search(r"bra\S*\s+(\S+);", line))
    ]
    bodies = [lines[start : end + 1] for start, end in jumps]
    body = min((body for body in bodies if any("wgmma.mma_async" in line for line in body)), key=len)
    return [found[1] for line in body if (found := re.match(r"(?:@\S+\s+)?([a-z][\w.:]*)[\s;]", line))]


@cache
def expected():
    return main_loop(t.parse(TEXT))


WAYS = {
    "blocks": lambda: built(with_blocks),
    "einsum": lambda: built(lambda a, b: t.einsum("ik,kj->ij", a, b)),
    "comprehension": lambda: built(lambda a, b: t.comprehension("c(i, j) +=! a(i, k) * b(k, j)", a=a, b=b)),
    "named op": lambda: built(t.matmul),
    "script": lambda: t.parse(loops),
    "script in the builder": lambda: built(loops),
    "operator": lambda: t.parse(operator),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_main_loop_is_that_of_the_comprehension(way):
    assert any(opcode.startswith("wgmma.mma_async") for opcode in expected())
    assert main_loop(WAYS[way]()) == expected()
