"""The training example, with a tiny model: its real program, built by CMake, on the simulator."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
from bundle.hand_lowered import STRICT, succeed
from case import EXAMPLES_FOLDER

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")

TEXPR = Path(sys.executable).with_name("texpr")
SIZES = {"LAYERS": 2, "HEADS": 1, "HEAD": 16, "CONTEXT": 16, "BATCH": 2}
LAYERS, HEADS, HEAD, CONTEXT, BATCH = SIZES.values()
WIDTH, STEPS, TEXT = HEADS * HEAD, 5, b"to and fro, " * 9


def first_weights():
    random = np.random.RandomState(1)  # It is `std::mt19937`.
    layers = [(LAYERS, 4, HEADS, HEAD, WIDTH), (LAYERS, 4 * WIDTH, WIDTH), (LAYERS, WIDTH, 4 * WIDTH)]
    draws = [random.randint(0, 2**32, shape, np.uint32) for shape in [(256, WIDTH), (CONTEXT, WIDTH), *layers]]
    return [torch.tensor(0.04 * (own * 2.0**-31 - 1), requires_grad=True) for own in draws]


def loss_of(tokens, table, places, mixing, up, down):
    def normed(x):
        return F.rms_norm(x, (WIDTH,), eps=1e-5)

    x = table[tokens[:, :-1]] + places
    for layer in range(LAYERS):
        heads = torch.einsum("bsd,nhid->nbhsi", normed(x), mixing[layer, :3])
        x = x + torch.einsum("bhsi,hid->bsd", F.scaled_dot_product_attention(*heads, is_causal=True), mixing[layer, 3])
        x = x + F.gelu(normed(x) @ up[layer].T) @ down[layer].T
    return F.cross_entropy((normed(x) @ table.T).mT, tokens[:, 1:])


def peers_losses():
    weights, text = first_weights(), torch.tensor(list(TEXT))
    optimiser = torch.optim.AdamW(weights, lr=3e-3, betas=(0.9, 0.99), weight_decay=0.1)
    for step in range(STEPS):
        starts = texpr.random(1, step * BATCH + np.arange(BATCH)) % (len(TEXT) - CONTEXT)
        loss = loss_of(torch.stack([text[start : start + CONTEXT + 1] for start in starts.tolist()]), *weights)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


def test_its_losses_fall_and_match_pytorchs(tmp_path):
    flags = [f"-DTExpr_DIR={succeed(TEXPR, '--cmake-dir').strip()}", f"-DCMAKE_PROGRAM_PATH={TEXPR.parent}"]
    flags += [*(f"-D{name}={n}" for name, n in SIZES.items()), "-DARCH=sm_80", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}"]
    succeed("cmake", "-S", EXAMPLES_FOLDER / "train", "-B", tmp_path, *flags)
    succeed("cmake", "--build", tmp_path)
    (tmp_path / "text").write_bytes(TEXT)
    printed = succeed(TEXPR, "sim", tmp_path / "texpr" / "kernels", "--", tmp_path / "train", tmp_path / "text", STEPS)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0] - 0.3
    np.testing.assert_allclose(losses, list(peers_losses()), atol=3e-3)

    (tmp_path / "short").write_bytes(TEXT[:CONTEXT])
    for name, problem in [("short", "needs more than 16 bytes"), ("absent", "cannot be read")]:
        done = subprocess.run([tmp_path / "train", tmp_path / name, "1"], capture_output=True, text=True)
        assert done.returncode == 1 and problem in done.stderr
