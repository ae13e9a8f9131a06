"""What attention and its relatives promise beyond their answers."""

import functools

import ml_dtypes
import numpy as np
import pytest

import texpr_mlir as texpr
from attention_programs import ATTENTION_EXAMPLE, HEAD, VOCABULARY, attended
from fusion_programs import half, softmax_of
from round_trip import compilation_of
from texpr_mlir.pipelines.compile import schedule_entry_point
from texpr_mlir.sim import Simulator

HEADER = "pub fn f(q: bf16[S, 64], k: bf16[T, 64], v: bf16[T, 64], c: f32): bf16[S, 64]"
SCORES = "s(i, j) +=! q(i, d) * k(j, d); x(i, j) = s(i, j) * c"
WEIGHTS = "m(i) max=! x(i, j); e(i, j) = exp(x(i, j) - m(i)); z(i) +=! e(i, j)"


@functools.cache
def causal():
    return texpr.compile(ATTENTION_EXAMPLE, "causal", {"D": HEAD}, arch="sm_90a")


def ejected(body):
    return compilation_of(f"{HEADER} {{ {body} }}").eject_source(["sm_90a"], bound=True)


def test_a_causal_mask_skips_tiles_and_the_error_is_that_of_rounding():
    q, k, v = half(np.random.default_rng(0), 3, 1, 1, 384, HEAD)
    with Simulator("sm_90a") as simulator:
        got, counts = causal()(q, k, v, on=simulator), simulator.stats["instructions"]
        assert simulator.stats["launches"] == 1
    # Six of the nine tiles are taken, by eight warps, in four instructions for the scores and eight for the values.
    assert sum(count for name, count in counts.items() if name.startswith("wgmma.mma_async")) == 6 * 8 * (4 + 8)
    scores = np.where(np.tri(384, dtype=bool), q @ k.swapaxes(2, 3) / 8, -np.inf)
    exact = softmax_of(scores) @ v
    rounded = (softmax_of(scores).astype(ml_dtypes.bfloat16).astype(float) @ v).astype(ml_dtypes.bfloat16)
    assert np.abs(got.astype(float) - exact).max() <= 2 * np.abs(rounded.astype(float) - exact).max()


def test_blocks_that_go_to_and_fro_take_every_tile():
    """Two bands, of which the last is lower, and a last wave that is not full."""
    q, k, v = half(np.random.default_rng(3), 3, 1, 13, 130, HEAD)
    with Simulator("sm_90a", multiprocessors=3) as simulator:
        got = causal()(q, k, v, on=simulator)
    np.testing.assert_allclose(
        got.astype(float), attended(q, k, v, lambda s, i, j: np.where(j <= i, s, -np.inf)), 2**-7, 1e-2
    )


def test_a_nan_spoils_only_the_rows_that_see_it():
    q, k, v = half(np.random.default_rng(1), 3, 1, 1, 130, HEAD)
    k[0, 0, 100, 3] = np.nan
    expected = attended(q, k, v, lambda s, i, j: np.where(j <= i, s, -np.inf))
    np.testing.assert_allclose(causal()(q, k, v, on="sim").astype(float), expected, 2**-7, 1e-2)


def test_the_workspace_does_not_grow_with_the_scores():
    def workspace_bytes(heads, queries, keys):
        return causal().library.workspace_exact(
            [n for length in (queries, keys, keys) for n in (1, heads, length, HEAD)]
        )

    assert workspace_bytes(64, 4096, 4096) == 0
    assert workspace_bytes(1, 4096, 2**20) == workspace_bytes(1, 4096, 2**24) < 2**25


@pytest.mark.parametrize(
    "rest",
    [
        "t(i, d) +=! bf16(e(i, j)) * v(j, d); o(i, d) = t(i, d) / z(i)",
        "r(i) = 1 / z(i); p(j, i) = bf16(r(i) * e(i, j)); o(i, d) +=! v(j, d) * p(j, i)",
    ],
)
def test_each_spelling_gives_the_same_pipeline(rest):
    source = ejected(f"{SCORES}; {WEIGHTS}; {rest}")
    assert "@detach consume" in source and "cuda.bar_arrive" in source
    assert "[S, T]" not in source and "[T, S]" not in source


@pytest.mark.parametrize(
    "body",
    [
        "a(i, j) +=! q(i, d) * k(j, d); b(i, j) +=! q(i, d) * v(j, d)\n"
        "o(i, d) +=! bf16(silu(a(i, j)) * b(i, j)) * v(j, d)",
        f"let o: bf16[S, 64]; o[:, :] = q; {SCORES.replace('q(', 'o(')}; {WEIGHTS}\n"
        "t(i, d) +=! bf16(e(i, j)) * v(j, d); o(i, d) = t(i, d) / z(i)",
    ],
    ids=["two first products", "a result that overwrites the queries"],
)
def test_a_chain_is_found(body):
    _, notes = schedule_entry_point(compilation_of(f"{HEADER} {{ {body} }}").checked, "f", "sm_80")
    assert any("are never stored" in note for note in notes)


def test_logits_are_never_stored():
    assert "[R, V]" not in compilation_of(VOCABULARY).eject_source(["sm_80"])


def test_where_no_correction_exists_the_keys_are_taken_again():
    body = f"{SCORES}; m(i) max=! x(i, j); o(i, d) +=! bf16(1 / (1 + m(i) - x(i, j))) * v(j, d)"
    _, notes = schedule_entry_point(compilation_of(f"{HEADER} {{ {body} }}").checked, "f", "sm_80")
    assert any("are never stored; they are computed in 2 passes" in note for note in notes)
    _, notes = schedule_entry_point(compilation_of(f"{HEADER} {{ {body} }}".replace("64", "D")).checked, "f", "sm_80")
    assert any("`x` is stored, because a reduction must wait for an earlier one to end" in note for note in notes)


def attention_with(score, parameters):
    weighted = "t(i, d) +=! bf16(e(i, j)) * v(j, d); o(i, d) = t(i, d) / z(i); lse(i) = m(i) + log(z(i))"
    header = (
        f"pub fn f(q: bf16[70, 64], k: bf16[200, 64], v: bf16[200, 64], {parameters}): (o: bf16[70, 64], lse: [70])"
    )
    body = f"s(i, j) +=! q(i, d) * k(j, d); x(i, j) = j <= i + 100 ? {score} : -inf; {WEIGHTS}; {weighted}"
    return texpr.compile(f"{header} {{ {body} }}", arch="sm_90a")


def check_attention(program, score, **scalars):
    rng = np.random.default_rng(2)
    q, k, v = (rng.integers(-2, 3, (length, 64)).astype(np.float32) for length in (70, 200, 200))
    x = np.where(np.tri(70, 200, 100, dtype=bool), score(q @ k.T), -np.inf).astype(float)
    got = program.run({"q": q, "k": k, "v": v, **scalars}, on="sim")
    np.testing.assert_allclose(got["o"].astype(float), softmax_of(x) @ v, 2**-7, 1e-2, err_msg=str(scalars))
    np.testing.assert_allclose(got["lse"], np.logaddexp.reduce(x, 1), 1e-6, 1e-4, err_msg=str(scalars))


def test_a_scale_may_be_zero_negative_or_vast():
    program = attention_with("s(i, j) * c", "c: f32")
    for c in np.float32([0.1, 0, -0.3, 7.3, 1.1e8, 1e30, 1e-42]):
        check_attention(program, lambda s, c=c: s * c, c=c)


def test_a_soft_cap_may_have_any_size():
    program = attention_with("cap * tanh(s(i, j) * 0.125 / cap)", "cap: f32")
    for cap in np.float32([3, 128, -5, 1e6, 1e-40]):
        with np.errstate(over="ignore"):
            check_attention(program, lambda s, cap=cap: cap * np.tanh(s / 8 / cap), cap=cap)
