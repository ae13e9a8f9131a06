"""The C for each integer op means what the language says, at every extreme, with no undefined behaviour."""

import itertools
import operator
from pathlib import Path

import texpr_mlir.bundle
from bundle.hand_lowered import STRICT, succeed
from texpr_mlir.base.dtypes import DType
from texpr_mlir.bundle.expressions import expression
from texpr_mlir.bundle.spelling import scalar_type
from texpr_mlir.dialect.ops import Kind

MEANINGS = {
    Kind.ADD: operator.add,
    Kind.SUB: operator.sub,
    Kind.MUL: operator.mul,
    Kind.DIV: lambda a, b: a // b if b else 0,
    Kind.REM: lambda a, b: a % b if b else 0,
    Kind.CDIV: lambda a, b: -(-a // b) if b else 0,
    Kind.NEG: lambda a, _: -a,
    Kind.ABS: lambda a, _: abs(a),
    Kind.NOT: lambda a, _: ~a,
    Kind.MIN: min,
    Kind.MAX: max,
    Kind.AND: operator.and_,
    Kind.OR: operator.or_,
    Kind.XOR: operator.xor,
    Kind.SHL: lambda a, b: a << min(b, 64) if b >= 0 else 0,
    Kind.SHR: lambda a, b: a >> (min(b, 64) if b >= 0 else 64),
    Kind.LT: operator.lt,
    Kind.GE: operator.ge,
}
CASES = [
    *((kind, dtype, False) for kind in MEANINGS for dtype in (DType.I32, DType.U32, DType.I64, DType.U64)),
    *((kind, DType.I64, True) for kind in (Kind.ADD, Kind.SUB, Kind.MUL, Kind.SHL)),
]
BITS = [n % 2**64 for n in (0, 1, 2, 7, 31, 32, 63, 64, -1, -2, -7, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63)]


def wrap(number: int, dtype: DType) -> int:
    least, _ = dtype.limits
    return (number - least) % 2**dtype.bits + least


def test_every_op_at_every_extreme(tmp_path):
    loops = "".join(
        f"for (int i = 0; i < {len(BITS) ** 2}; i++) {{ Call one = {{0}}, *call = &one;"
        f" {scalar_type(dtype)} a = bits[i / {len(BITS)}], b = bits[i % {len(BITS)}]; (void)b;"
        f" {scalar_type(dtype)} c = {expression(kind, ['a', 'b'], dtype, dtype, checked=checked)};"
        ' printf("%llu %d\\n", (unsigned long long)c, call->overflow); }\n'
        for kind, dtype, checked in CASES
    )
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "{Path(texpr_mlir.bundle.__file__).with_name("c")}/arithmetic.c"\n'
        f"typedef struct {{ int overflow; }} Call;\nstatic const uint64_t bits[] = {{{'u, '.join(map(str, BITS))}u}};\n"
        f"int main(void) {{\n{loops}}}\n"
    )
    sanitize = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
    succeed("cc", "-std=c99", *STRICT, *sanitize, tmp_path / "main.c", "-o", tmp_path / "main")
    lines = succeed(tmp_path / "main").splitlines()
    for line, ((kind, dtype, checked), a, b) in zip(lines, itertools.product(CASES, BITS, BITS), strict=True):
        exact = int(MEANINGS[kind](wrap(a, dtype), wrap(b, dtype)))
        expected = f"{wrap(exact, dtype) % 2**64} {int(checked and exact != wrap(exact, dtype))}"
        assert line == expected, (kind, dtype, checked, wrap(a, dtype), wrap(b, dtype))
