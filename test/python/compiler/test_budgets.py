"""The main benchmarks stay within their budgets, and the counts behind those are true."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
from tools import budgets
from tools.bench.rows import select

import texpr_mlir as texpr
from case import EXAMPLES_FOLDER
from contraction_programs import SMALL, planned
from texpr_mlir.cli.main import main
from texpr_mlir.sim import Simulator

[SKINNY] = select(["bf16-128x4096x14336"])


@functools.cache
def counter_of(name):
    return budgets.counter_for(select([name])[0])


@pytest.mark.parametrize(
    ("name", "others"),
    [
        (SKINNY.name, [(4096,) * 3, (8192,) * 3, (1024,) * 3, (16, 14336, 4096), (16, 4096, 4096)]),
        ("linear-gelu-residual", []),
        ("causal", [(1, 8, 16384, 16384)]),
        ("softmax-16384x8192", [(32768, 1024), (1024, 131072)]),
    ],
)
def test_a_row_is_within_its_budgets(name, others):
    [row], counter = select([name]), counter_of(name)
    for each in [row, *(replace(row, name="", sizes=dict(zip(row.sizes, sizes, strict=True))) for sizes in others)]:
        assert list(budgets.breaches(each, counter, counter.at(each.sizes))) == [], each.sizes


def test_few_unequal_tiles_are_dealt_evenly():
    [row] = select(["causal"])
    [launch] = counter_of("causal").at(dict(zip(row.sizes, (1, 32, 1024, 1024), strict=True)))
    assert launch.busiest <= 1.05


def test_the_counts_follow_ragged_slices():
    [row], start = select(["experts-even"]), np.array([0, 0, 1, 300, 300])
    source = row.source.replace("[T, K]", "[300, 64]").replace("[B, N, K]", "[4, 64, 64]").replace("[B + 1]", "[5]")
    counter = budgets.counter_for(replace(row, source=source.replace("[T, N]", "[300, 64]").replace("par B", "par 4")))
    given, even = (budgets.main_launch(counter.at({}, data)) for data in ({"start": start}, {}))
    # The rows once, the weights for each tile of 64 rows, and a few words that find the tile.
    for launch, tiles in ((given, 6), (even, 8)):
        assert launch.loaded_bytes == pytest.approx((300 + 64 * tiles) * 64 * 2, 0.02)


def test_a_poor_plan_is_over_its_budgets():
    fixed = SKINNY.source.replace("M, K", "128, 14336").replace("N, K", "N, 14336").replace("M, N", "128, N")
    with planned(SMALL):
        counter = budgets.counter_for(replace(SKINNY, source=fixed))
    found = [
        list(budgets.breaches(replace(SKINNY, sizes={"N": n}), counter, counter.at({"N": n}))) for n in (4096, 2048)
    ]
    assert found == [["the blocks may load 374 MB"], ["at least 120 multiprocessors must have work"]]


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        ("pub fn f(a: bf16[M, 72], b: bf16[136, 72]): bf16[M, 136] { c(m, n) +=! a(m, k) * b(n, k) }", {"M": 150}),
        ("pub fn f(x: [R, 40], g: [40]): [R, 40] { z(r) +=! x(r, c); y(r, c) = x(r, c) * g(c) / z(r) }", {"R": 256}),
    ],
    ids=["product", "rows"],
)
def test_explain_counts_what_the_simulator_does(source, sizes, tmp_path, capsys):
    (file := tmp_path / "f.texpr").write_text(source)
    assert (
        main(["explain", str(file), "--arch", "sm_90a", "--json", *(f"--size={k}={n}" for k, n in sizes.items())]) == 0
    )
    launches = json.loads(capsys.readouterr().out)["entry_points"][0]["architectures"][0]["launches"]
    program = texpr.compile(source, arch="sm_90a")
    inputs = {p.name: np.ones([sizes.get(n, n) for n in p.shape]) for p in program.signature.parameters}
    with Simulator(multiprocessors=132) as simulator:
        program.run(inputs, on=simulator)
        counted = len(launches), sum(launch["loaded_bytes"] for launch in launches)
        assert counted == (simulator.stats["launches"], simulator.stats["bytes_read"])


def test_one_sequence_is_decoded_by_most_multiprocessors(capsys):
    words = ["explain", str(EXAMPLES_FOLDER / "attention.texpr"), "--fn", "decode", "--arch", "sm_90a"]
    assert main([*words, "-D", "B=1", "-D", "G=8", "-D", "T=2000"]) == 0
    assert "128 blocks keep 128 multiprocessors busy" in capsys.readouterr().out


def test_explain_needs_all_sizes_or_none(capsys):
    words = ["explain", str(EXAMPLES_FOLDER / "linear.texpr"), "--size"]
    assert main([*words, "M=1"]) == 2 and "also has the size `K`" in capsys.readouterr().err
    assert main([*words, "Q=1"]) == 2 and "no entry point has a dynamic size `Q`" in capsys.readouterr().err
