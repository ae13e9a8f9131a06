"""Files of problem sizes become benchmarks, which the simulator checks."""

import re
from dataclasses import replace

import pytest
from tools.bench import check
from tools.bench.sweeps import read_sweep


def sweep(folder, *lines, end="\n", start=""):
    (folder / "sizes.csv").write_bytes((start + "".join(line + end for line in lines)).encode())
    return read_sweep(folder / "sizes.csv")


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_products_are_column_major(tmp_path, start, end):
    plain, transposed = sweep(tmp_path, "a_t,m,n,k,b_t", "0,5,6,7,0", "", "1,8,9,10,1", start=start, end=end)
    assert (plain.name, transposed.name, plain.group) == ("sizes-2", "sizes-4", "sizes")
    assert plain.sizes == {"M": 5, "N": 6, "K": 7} and plain.flops == 420
    assert "z(n, m) +=! x(n, k) * y(k, m)" in plain.source and "x(k, n) * y(m, k)" in transposed.source


def test_convolutions_have_the_width_first(tmp_path):
    header = "set,w,h,c,n,k,filter_w,filter_h,pad_w,pad_h,stride_w,stride_h"
    [row] = sweep(tmp_path, header, "training,30,20,3,4,8,5,3,2,1,2,1")
    assert row.sizes == {"B": 4, "H": 20, "W": 30, "C": 3, "F": 8} and row.flops == 2 * 4 * 20 * 15 * 8 * 45
    assert "w: [F, 3, 5, C]" in row.source and "x(b, 1 * i + r - 1, 2 * j + s - 2, c)" in row.source


def test_contractions_have_the_fastest_index_first(tmp_path):
    [row] = sweep(tmp_path, "c,a,b,extents", "abc,bda,dc,a=2 b=3 c=4 d=5", end="\r\n")
    assert row.sizes == {"A": 2, "B": 3, "C": 4, "D": 5} and "z(c, b, a) +=! x(a, d, b) * y(c, d)" in row.source


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "the header has none of the columns"),
        (["m,n,k,a_t,b_t", "1,2,3,0,0", "1,2,x,0,0"], "sizes.csv:3: this is not a row"),
        (["m,n,k,a_t,b_t", "1,2"], "sizes.csv:2: this is not a row"),
    ],
)
def test_a_bad_file_is_an_error(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        sweep(tmp_path, *lines)


def test_the_check_runs_what_the_real_sizes_launch(tmp_path, capsys):
    [long] = sweep(tmp_path, "m,n,k,a_t,b_t", "64,8,500000,0,0")
    broken = replace(long, name="broken", source=long.source.replace("y(k, m)", "y(k, q, m)"))
    assert check.check([long, broken], "sm_90a") == 1
    printed = capsys.readouterr().out
    assert re.match(r"sizes-2: right; on tensor cores: \w+ in 128 blocks, \w+ in \d+ blocks\nbroken: WRONG", printed)
    assert printed.endswith("1 of 2 rows are right\n")
