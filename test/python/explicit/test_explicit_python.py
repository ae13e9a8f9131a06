"""The builder and scripts say what the text language says, and Python can add rules."""

import numpy as np
import pytest

import texpr_mlir as t
from case import EXAMPLES_FOLDER
from texpr_mlir.cli.main import main
from texpr_mlir.pipelines import user_rules

M, N, K, LDA = t.sizes("M N K lda")
X = np.random.default_rng(0).integers(-3, 4, (72, 136))


def test_the_builder_writes_a_warp_specialised_product():
    builder = t.Builder()
    with builder.function("f", a=t.bf16[M, K], b=t.bf16[K, 64]) as (a, b):
        c = t.array((M, 64), t.f32)
        with t.par((M + 63) // 64, scope="grid", threads=256) as block:
            left, right = (t.array((64, 64), t.bf16, "shared", undef=True, ring=2) for _ in range(2))
            rows = slice(block * 64, block * 64 + 64)
            with t.par(2, scope="warpgroup") as role:
                with t.when(role == 0), t.seq((K + 63) // 64) as k, t.produce(left, right), t.marked(via="tma"):
                    left[...] = t.padded(a[rows, k * 64 : k * 64 + 64])
                    right[...] = t.padded(b[k * 64 : k * 64 + 64, :])
                with t.otherwise():
                    sums = t.array((64, 64), t.f32, "reg")
                    with t.seq((K + 63) // 64), t.consume(left, right, overlap=True), t.marked(via="wgmma"):
                        sums += left @ right
                    t.drain(left, right)
                    t.padded(c[rows, :])[...] = sums
        builder.returns(c)
    program = t.compile(builder.module(), arch="sm_90a")
    np.testing.assert_array_equal(program(X, X.T[:, :64], on="sim"), X @ X.T[:, :64])


quantile = t.extern("normal_quantile", [t.f32], t.f32, EXAMPLES_FOLDER / "quantiles.cu")


@t.script
def threads(x: t.f32[N], count: t.i32[1]):
    y = t.array(N)
    for block in t.par((N + 63) // 64, scope="grid", threads=64):
        stage = t.array(64, t.f32, "shared", layout="strided(2)")
        for i in t.par(64, scope="thread"):
            stage[i] = t.padded(x[block * 64 + i], 1)
            t.cuda.sync()
            if block * 64 + i >= N:
                return None
            t.cuda.atomic_add(count[0], 1)
            y[block * 64 + i] = t.ptx("ex2.approx.f32 $0, $1;", stage[63 - i], result=t.f32) + quantile(0.5)
    return y


def test_a_script_directs_threads():
    count = np.zeros(1, np.int32)
    mirrored = np.pad(X[0, :100], (0, 28), constant_values=1).reshape(2, 64)[:, ::-1].ravel()[:100]
    np.testing.assert_allclose(t.compile(threads, arch="sm_80")(X[0, :100], count, on="sim"), 2.0**mirrored, 1e-6)
    assert count.tolist() == [100]
    with pytest.raises(t.LaunchError, match="plain Python cannot run"):
        threads(np.ones(4, np.float32), count)


@t.script
def steered(x: t.f32[M, 8].strided(LDA, 1)):
    y = t.array(M)
    for i in t.par(M):
        with t.marked(timed="row"):
            for j in t.seq(8, unroll=True):
                y[i] = 2 * y[i] + x[i, j]
    return y


def test_a_script_with_marks_still_runs_as_python():
    expected = X[:5, :8] @ 2 ** np.arange(8)[::-1]
    np.testing.assert_array_equal(t.compile(steered, arch="sm_80")(X[:5, :11], on="sim"), expected)
    np.testing.assert_array_equal(steered(X[:5, :8].astype(np.float32)), expected)


SOURCE = "pub fn f(x: f32[2, 64]): (y: f32[2, 64]) { @grid @threads(32) par 2 |b| { @via(mine) y[b, :] = x[b, :] } }"
BACKWARDS = "fn mine(x: [N], mut y: [N]) { @thread par N |i| { y[i] = x[N - 1 - i] } }"


@pytest.fixture
def rules(monkeypatch):
    monkeypatch.setattr(user_rules, "REGISTERED", {})


@pytest.mark.usefixtures("rules")
def test_a_plugin_registers_a_rule(tmp_path, capsys):
    (tmp_path / "f.texpr").write_text(SOURCE)
    (tmp_path / "p.py").write_text(f"import texpr_mlir as t\n@t.register_rule\ndef mine(s): return {BACKWARDS!r}")
    assert main(["explain", str(tmp_path / "f.texpr"), "--arch", "sm_80", "--plugin", str(tmp_path / "p.py")]) == 0
    assert "the rule `mine` carries out the copy" in capsys.readouterr().out
    np.testing.assert_array_equal(t.compile(SOURCE, arch="sm_80")(X[:2, :64], on="sim"), X[:2, 63::-1])


@pytest.mark.usefixtures("rules")
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda statement: t.Declined(f"{statement.output.shape} is too short"), r"\(64,\) is too short"),
        (lambda statement: None, "must give source text"),
        (lambda statement: 1 / 0, "the rule `mine`"),
        (lambda statement: BACKWARDS.replace("N - 1 - i", "N - i"), r"(?s)<rule mine>:1:.*out of bounds"),
    ],
)
def test_a_rule_that_declines_or_fails_gives_a_compile_error(answer, message):
    answer.__name__ = "mine"
    t.register_rule(answer)
    with pytest.raises(t.CompileError, match=message):
        t.compile(SOURCE, arch="sm_80")
