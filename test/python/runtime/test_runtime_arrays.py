"""Arrays of other libraries: on a GPU through DLPack, and as a custom operator of PyTorch if that is installed."""

import sys
from pathlib import Path

import pytest

import texpr_mlir as texpr
from texpr_mlir.sim import run_command

SOURCE = """pub fn f(x: [M, N], alpha: f32, mut seen: [M]): (y: [M, N], total: []) {
    y(i, j) = alpha * x(i, j)
    total() +=! x(i, j)
    seen(i) += 1
}"""


def test_arrays_on_a_gpu_are_used_where_they_lie(tmp_path, monkeypatch, capfd):
    texpr.compile(SOURCE, arch="sm_90a").save(tmp_path)
    texpr.compile("pub fn g(x: [N, 2], n: i32[]): [?, 2] { return x[0:n, :] }", arch="sm_90a").save(tmp_path)
    texpr.compile("pub fn s(x: [2, N] {layout = strided(ld, 1)}): [2, N] { return x }", arch="sm_90a").save(tmp_path)
    texpr.compile("pub fn h(x: [N], at: i32[M]): [M] { y(i) = x(at(i)) }", arch="sm_90a").save(tmp_path)
    monkeypatch.chdir(tmp_path)
    status = run_command(tmp_path, [sys.executable, str(Path(__file__).with_name("gpu_array_calls.py"))], devices=2)
    assert (status, *capfd.readouterr()) == (0, "done\n", "")


def test_a_custom_operator_passes_pytorchs_own_checks():
    torch = pytest.importorskip("torch")
    operator = texpr.compile(SOURCE, dtype="bf16", arch="sm_90a").as_torch_op()
    x, seen = torch.arange(6, dtype=torch.bfloat16).reshape(3, 2).T, torch.zeros(2, dtype=torch.bfloat16)
    y, total = operator(x, 2.0, seen)
    assert (y.tolist(), total.item(), seen.tolist()) == ([[0, 4, 8], [2, 6, 10]], 15, [1, 1])
    torch.library.opcheck(operator, (x, 2.0, seen))


def test_an_operator_keeps_its_program_when_another_has_its_name_and_takes_any_strides():
    torch = pytest.importorskip("torch")
    source = "const C = 1\npub fn times(x: [N]): [N] { y(i) = C * x(i) }"
    twice, thrice = (texpr.compile(source, defines={"C": c}, arch="sm_80").as_torch_op() for c in (2, 3))
    one = torch.ones(()).expand(1)  # As the gradient of a sum is.
    assert (twice(one).item(), thrice(one).item(), torch.ops.texpr.times_2(one[:0]).tolist()) == (2, 3, [])


def test_torch_compile_keeps_sizes_symbolic():
    torch = pytest.importorskip("torch")
    source = "pub fn window(x: [N + 1], w: [R]): [N + 2 - R] { y(i) +=! x(i + r) * w(r) }"
    operator, graphs = texpr.compile(source, arch="sm_90a").as_torch_op("tests::window"), []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True, fullgraph=True)
    def model(x, w):
        y = operator(x, w)
        return y + y.shape[0]

    for n, r in [(7, 3), (9, 2)]:
        assert model(torch.ones(n), torch.ones(r)).tolist() == [n + 1] * (n - r + 1)
    assert len(graphs) == 1
