"""Intervals and polynomials never claim more than is true, and wide indices are right."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import texpr_mlir as texpr
from texpr_mlir.analysis.facts import INTERVAL_RULES
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.indices import FOLDS
from texpr_mlir.sim import Simulator

SEEDED = settings(derandomize=True, max_examples=300, deadline=None, database=None)
NUMBERS = st.one_of(st.integers(-9, 9), st.integers(-(2**63), 2**63 - 1))
TRIPLES = st.lists(NUMBERS, min_size=3, max_size=3).map(sorted)


@SEEDED
@given(TRIPLES, TRIPLES)
def test_an_interval_holds_the_wrapped_result(a, b):
    for kind, rule in INTERVAL_RULES.items():
        result = rule(Interval(a[0], a[2]), Interval(b[0], b[2]))
        assert result.low <= (FOLDS[kind](a[1], b[1]) + 2**63) % 2**64 - 2**63 <= result.high, kind


@SEEDED
@given(NUMBERS, NUMBERS, NUMBERS)
def test_a_polynomial_has_the_value_of_its_expression(x, y, c):
    def expression(x, y):
        return (x + c) * (y - x) * y - 3 * (c - x * y)

    poly = expression(Poly.atom("x"), Poly.atom("y"))
    assert poly.substitute(lambda atom: Poly({"x": x, "y": y}[atom])).constant == expression(x, y)


def test_an_element_past_2_to_the_32_is_found():
    program = texpr.compile(
        "pub fn f(mut x: u8[R, C]) { x(R - 1 - i, C - 1 - j) = 10 * i + j + 1 where i in 0:2, j in 0:3 }"
    )
    rows, columns = 70_000, 70_001
    for arch in program.bundle.archs:
        with Simulator(arch) as simulator:
            x = simulator.allocate(rows * columns)
            simulator.launch(program.library.path, program.bundle.symbol, [rows, columns], [], [x], 0)
            last = [np.frombuffer(simulator.read(x + (rows - i) * columns - 3, 3), np.uint8).tolist() for i in (0, 1)]
        assert last == [[3, 2, 1], [13, 12, 11]]


def test_a_guard_brings_32_bit_division():
    program = texpr.compile("pub fn f(x: [R, C]): [R, C] { y(r, c) = x(r, C - 1 - c) where c in 0:C }", arch="sm_80")
    *_, narrow, wide = program.bundle.files["f.sm_80.ptx"].decode().split(".entry")[1:]
    assert "div.u32" in narrow
    assert "div.u64" not in narrow and "div.s64" not in narrow
    assert "div.u64" in wide


def test_a_grid_that_is_too_long_goes_round(monkeypatch):
    monkeypatch.setattr("texpr_mlir.targets.emit.MAX_BLOCKS", 3)
    source = """pub fn f(x: [R, 64]): (y: [R, 64], z: [R, 64]) {
        par R |r| {
            let row [64] {shared}
            par 64 |c| { row[c] = x[r, c] }
            par 64 |c| { y[r, c] = row[63 - c] }
        }
        z(r, c) = y(R - 1 - r, c)
    }"""
    x = np.arange(50 * 64).reshape(50, 64)
    y, z = texpr.compile(source, arch="sm_80")(x, on="sim")
    assert (y.tolist(), z.tolist()) == (x[:, ::-1].tolist(), x[::-1, ::-1].tolist())


def test_a_dimension_that_overflows_is_refused():
    program = texpr.compile("pub fn f(n: size): (y: [n * n]) { y(i) = 1 }", arch="sm_80")
    with pytest.raises(texpr.LaunchError, match="a dimension does not fit in 64 bits"):
        program(2**40, on="sim")
