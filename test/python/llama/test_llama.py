"""The Llama example, with a tiny random model: its real program, built by CMake, on the simulator."""

import json
import re
import runpy
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import texpr_mlir as texpr
from bundle.hand_lowered import STRICT, succeed
from case import EXAMPLES_FOLDER
from gpt2.test_gpt2 import TEXPR, outcome
from round_trip import compilation_of
from texpr_mlir.budgets.census import launches_at
from texpr_mlir.dialect.ops import SeqOp
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.traverse import ancestors
from texpr_mlir.pipelines.compile import schedule_entry_point

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")

EXAMPLE = EXAMPLES_FOLDER / "llama"
SIZES, LAYERS = {"C": 64, "F": 72, "H": 4, "G": 2, "D": 32, "V": 24}, 2
DRAWS = "pub fn f(seed: u64[N]): [N] { y(n) = uniform(seed(n), 2) }"  # For the token at position 2.
SCALING = {"rope_type": "llama3", "rope_theta": 500, "original_max_position_embeddings": 64, "factor": 8}


def save_model(folder):
    """As the hub might have it: in two files and three types, with a last matrix of its own and a scaled rotation."""
    folder.mkdir()
    model = runpy.run_path(str(EXAMPLE / "checkpoint.py"))["random"](folder, [*SIZES.values(), LAYERS])
    tensors, config = model.tensors(), json.loads((folder / "config.json").read_text())
    last = {"lm_head.weight": tensors.pop("lm_head.weight")[::-1].astype(np.float16)}
    save_file(
        last | {"model.norm.weight": tensors.pop("model.norm.weight").astype(np.float32)}, folder / "b.safetensors"
    )
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    rope = SCALING | {"low_freq_factor": 1, "high_freq_factor": 4}
    config |= {"tie_word_embeddings": False, "rope_parameters": rope, "max_position_embeddings": 80}
    (folder / "config.json").write_text("\ufeff" + json.dumps(config, indent=1), newline="\r\n")
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(SIZES["V"])}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def check_answers(simulate, program, model):
    """The longer prompt goes on into a second page, which lies beyond the shorter one's."""
    prompts = [",".join(str(n * n % 23) for n in range(63)), "5,23"]
    compare = [*simulate, sys.executable, EXAMPLE / "compare.py", program, *prompts, "--count", 3, "--model", model]
    chosen, right, _, errors = (line.partition(": ")[2] for line in succeed(*compare).splitlines())
    assert chosen == right and len(chosen.split()) == 6 and float(errors.partition(";")[0]) < 0.05
    generate = [*simulate, sys.executable, EXAMPLE / "generate.py", program, "w5 w23", "--model", model]
    assert succeed(*generate, "--count", 1, "--top-k", 1) == f"w5 w23 w{chosen.split()[3]}\n"


def check_sampling(simulate, program, model):
    file, count = model / "logits", 40
    words = [
        "--top-k",
        8,
        "--top-p",
        0.7,
        "--temperature",
        2,
        "--seed",
        9,
        "--logits",
        file,
        model,
        1,
        *["5,23"] * count,
    ]
    chosen = list(map(int, succeed(*simulate, program, *words).split()))
    logits = np.fromfile(file, np.float32)[: SIZES["V"]]
    order = np.argsort(-logits)[:8]
    upto = np.exp(logits[order] / 2).cumsum()
    kept = np.searchsorted(upto, 0.7 * upto[-1]) + 1
    draws = texpr.compile(DRAWS)(np.arange(9, 9 + count), on="ref")
    assert chosen == order[np.searchsorted(upto, draws * upto[kept - 1])].tolist()
    assert 1 < kept == len(set(chosen)) < 8


def check_refusals(program, model):
    def refused(*words, status=1):
        found, printed = outcome(program, *words)
        assert found == status, printed
        return printed

    assert "config.json cannot be opened" in refused(model / "nothing", 1, 0)
    assert "there is no token 24" in refused(model, 1, "0,24")
    assert "a prompt's 2 tokens and 79 more do not fit the context of 80" in refused(model, 79, "0,0")
    assert "`` is not a whole number" in refused(model, 1, "0,", status=2)
    assert "`nan` is not a number from 0 to 1" in refused("--top-p", "nan", model, 1, 0, status=2)
    for name, old, new, problem in [
        ("config.json", b"}\r\n}", b"}", "is not valid JSON"),
        ("config.json", b'"llama"', b'"gemma"', "has a model_type of gemma, which must be llama"),
        ("config.json", b'"llama3"', b'"yarn"', "has a rotary embedding of the type yarn"),
        ("config.json", b'size": 72', b'size": 80', "configure it with -DSIZES=C=64,F=80,H=4,G=2,D=32,V=24"),
        ("config.json", b'layers": 2', b'layers": 9999999', "no .safetensors file with model.layers.2.mlp"),
        ("b.safetensors", b"F16", b"I16", "has lm_head.weight as I16"),
        ("b.safetensors", b"[24,64]", b"[64,24]", "has lm_head.weight in another shape"),
        ("b.safetensors", b"3328]", b"3329]", "is cut short: lm_head.weight lies outside it"),
        ("b.safetensors", b"\0\0\0{", b"\0\0\1{", "is not a .safetensors file"),
    ]:
        whole = (model / name).read_bytes()
        (model / name).write_bytes(whole.replace(old, new))
        assert problem in refused(model, 1, 0)
        (model / name).write_bytes(whole)


def test_the_program(tmp_path):
    """One test, so that it is built once however the tests are dealt to processes."""
    flags = [f"-DTExpr_DIR={succeed(TEXPR, '--cmake-dir').strip()}", f"-DCMAKE_PROGRAM_PATH={TEXPR.parent}"]
    flags += [f"-DSIZES={','.join(f'{name}={n}' for name, n in SIZES.items())}", "-DDEFINES=PACKED=128"]
    succeed("cmake", "-S", EXAMPLE, "-B", tmp_path, *flags, "-DARCH=sm_90a", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}")
    succeed("cmake", "--build", tmp_path)
    program, simulate = tmp_path / "llama", [TEXPR, "sim", tmp_path / "texpr" / "kernels", "--"]
    save_model(model := tmp_path / "model")

    needed = set(re.findall(r"^\s*lib(\S+?)\.so", succeed("ldd", program), re.MULTILINE))
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread", "stdc++", "gcc_s"}
    check_answers(simulate, program, model)
    check_sampling(simulate, program, model)
    check_refusals(program, model)


def test_at_its_real_size_a_layer_decodes_in_seven_launches_at_most():
    checked = compilation_of(EXAMPLE / "llama.texpr", "decode").checked
    module, _ = schedule_entry_point(checked, "decode", "sm_90a")
    with module.context:
        [function] = entry_points(module)
        in_layer = [any(isinstance(outer, SeqOp) for outer in ancestors(par)) for par in outermost_pars(function)]
        for batch, pages, launches in [(1, 1, 6), (32, 8, 6), (1, 128, 7), (32, 128, 7), (128, 128, 7)]:
            sizes = {"L": 30, "B": batch, "MP": pages, "P": batch * pages, "K": 50}
            assert sum(launch.kernel for launch in launches_at(function, in_layer, sizes)) == launches
