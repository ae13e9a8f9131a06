"""The GPT-2 example, with a tiny random model: its real program, built by CMake, on the simulator."""

import json
import re
import runpy
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import texpr_mlir as texpr
from bundle.hand_lowered import STRICT, succeed
from case import EXAMPLES_FOLDER
from texpr_mlir.runtime.staging import split_shapes
from texpr_mlir.sim import Simulator

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")

EXAMPLE = EXAMPLES_FOLDER / "gpt2"
TEXPR = Path(sys.executable).with_name("texpr")
HEADS, LAYERS, VOCABULARY, CONTEXT = SIZES = (2, 2, 101, 6)
RANDOM = ["--random", *SIZES]


def outcome(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def save_model(folder):
    """The random model as the hub would have it, with a tokenizer whose words are `w0`, `w1` and so on."""
    example = runpy.run_path(str(EXAMPLE / "checkpoint.py"))
    tensors = example["random"](example["Sizes"](*SIZES)).tensors
    save_file({f"transformer.{name}": x for name, x in tensors.items()}, folder / "model.safetensors")
    config = dict(zip(("n_head", "n_layer", "vocab_size", "n_positions"), SIZES, strict=True), n_embd=64 * HEADS)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def check_answers(simulate, program, weights):
    compare = [*simulate, sys.executable, EXAMPLE / "compare.py", program]
    printed = succeed(*compare, weights, 5, 100, 0, "--count", 3, *RANDOM)
    chosen, right, _, errors = (line.partition(": ")[2] for line in printed.splitlines())
    assert chosen == right and len(chosen.split()) == 3
    assert float(errors.partition(";")[0]) < 1e-3
    first, generate = chosen.split()[0], [*simulate, sys.executable, EXAMPLE / "generate.py", program, weights]
    assert succeed(*generate, "w5 w100 w0", "--count", 1, "--model", weights.parent) == f"w5 w100 w0 w{first}\n"
    again = succeed(*simulate, program, "--repeats", 1, weights, 1, 5, 100, 0)
    assert re.fullmatch(rf"{first}\n[\d.]+ tokens a second\n", again)

    spoilt = weights.with_name("spoilt")
    spoilt.write_bytes(weights.read_bytes()[:-2] + b"\x80\x3f")  # The last bias becomes 1.
    status, printed = outcome(*compare, spoilt, 5, *RANDOM)
    assert status == 1 and "more than the rounding" in printed


def check_refusals(program, weights):
    whole, bad = weights.read_bytes(), weights.with_name("bad")
    for content, problem in [
        (b"", "is not a file of weights"),
        (b"{" + whole[1:], "is not a file of weights"),
        (whole[:-1], f"has {len(whole) - 1} bytes, and a model of its sizes has {len(whole)}"),
        (whole + b"\0", f"has {len(whole) + 1} bytes"),
        (whole[:8] + struct.pack("<I", 2) + whole[12:], "has version 2"),
        (whole[:12] + struct.pack("<I", 12) + whole[16:], "has 12 heads, and this program was built with -DHEADS=2"),
        (whole[:16] + struct.pack("<I", 2**32 - 1) + whole[20:], "has a size of 4294967295"),
    ]:
        bad.write_bytes(content)
        status, printed = outcome(program, bad, 1, 0)
        assert status == 1 and printed.startswith(f"error: {bad} {problem}")
    for words, status, problem in [
        ([weights.parent, 1, 0], 1, "cannot be opened"),
        ([weights, 1, VOCABULARY], 1, "there is no token 101"),
        ([weights, 4, 0, 0, 0], 1, "the prompt's 3 tokens and 4 more do not fit the context of 6"),
        ([weights, 2**31 - 1, 0, 0], 1, "do not fit the context"),
        ([weights, 1, -1], 2, "`-1` is not a whole number"),
        ([weights, "1x", 0], 2, "`1x` is not a whole number"),
        ([weights, 1], 2, "at least one token"),
    ]:
        found, printed = outcome(program, *words)
        assert found == status and problem in printed


def check_traffic(bundles):
    """Five launches for each layer, and only the keys so far."""
    step = texpr.load(bundles)
    entries = sum(parameter.shape_entries for parameter in step.signature.parameters)
    shapes = step.library.input_shapes([VOCABULARY, CONTEXT, LAYERS], entries)
    arguments = {name: np.zeros(shape, int) for name, shape in split_shapes(step.signature.parameters, shapes).items()}
    read_bytes = []
    for position in (0, 3):
        with Simulator("sm_90a") as simulator:
            step.run(arguments | {"position": position}, on=simulator)
            assert simulator.stats["launches"] == 5 * LAYERS + 5
            read_bytes.append(simulator.stats["bytes_read"])
    assert read_bytes[1] - read_bytes[0] == 3 * LAYERS * 2 * HEADS * 64 * 2


def test_the_program(tmp_path):
    """One test, so that it is built once however the tests are dealt to processes."""
    flags = [f"-DTExpr_DIR={succeed(TEXPR, '--cmake-dir').strip()}", f"-DCMAKE_PROGRAM_PATH={TEXPR.parent}"]
    flags += [f"-DHEADS={HEADS}", "-DARCH=sm_90a", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}"]
    succeed("cmake", "-S", EXAMPLE, "-B", tmp_path, *flags)
    succeed("cmake", "--build", tmp_path)
    program, weights, bundles = tmp_path / "gpt2", tmp_path / "tiny.weights", tmp_path / "texpr" / "kernels"
    save_model(tmp_path)
    succeed(sys.executable, EXAMPLE / "convert.py", weights, "--model", tmp_path)

    needed = set(re.findall(r"^\s*lib(\S+?)\.so", succeed("ldd", program), re.MULTILINE))
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread", "stdc++", "gcc_s"}
    check_answers([TEXPR, "sim", bundles, "--"], program, weights)
    check_refusals(program, weights)
    check_traffic(bundles)


def test_at_its_real_size_the_norms_join_their_products_and_nothing_spills():
    printed = succeed(TEXPR, "explain", EXAMPLE / "gpt2.texpr", "--arch", "sm_90a")
    assert (printed.count("computes it again"), printed.count("straight to its place")) == (2, 2)
    assert "spills" not in printed


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("{", "Expecting"),
        ('{"activation_function": "relu"}', "must be gelu_new"),
        ('{"n_embd": 8}', "64 channels"),
        ('{"n_embd": 64, "n_head": 1, "vocab_size": 101}', "no tensor wte.weight of shape (101, 64)"),
    ],
)
def test_a_model_that_is_not_gpt2_is_not_converted(tmp_path, config, problem):
    save_model(tmp_path)
    (tmp_path / "config.json").write_text(config)
    status, printed = outcome(sys.executable, EXAMPLE / "convert.py", tmp_path / "weights", "--model", tmp_path)
    assert status == 1 and printed.startswith("error: cannot load") and problem in printed
    assert not (tmp_path / "weights").exists()
