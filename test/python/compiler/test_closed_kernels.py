"""Kernels that are alike are compiled once, and kept for later builds."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
from mlir import ir
from tools.round_trip import compilation_of

import texpr_mlir as texpr
from texpr_mlir.bundle.ptxas import Assembler
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.pipelines import kernels
from texpr_mlir.targets.ptx_text import modules_in

FORKS = "import os\nos.register_at_fork(after_in_parent=lambda: print('forked', flush=True))"
GATHERS = """pub fn f(x: [8], a: i32[8], b: i32[8], c: i32[8]): (u: [8], v: [8], w: [8]) {
    @grid @thread par 8 |i| { u[i] = x[a[i]] }
    @grid @thread par 8 |j| { v[j] = u[b[j]] }
      @grid @thread par 8 |k| { w[k] = v[c[k]] }
}"""
SINES = """const ONE = 1; pub fn f(x: f64[8]): (u: f64[8], v: f64[8]) {
    @grid @thread par 8 |i| { u[i] = sin(x[i]) }
    @grid @thread par 8 |i| { v[i] = sin(u[7 - i]) + ONE }
}"""


def names_of(source, **options):
    [lowered] = compilation_of(source, **options).lower("f", ["sm_80"])
    return [kernel.name for kernel in lowered.kernels]


def test_launches_that_share_a_kernel_keep_their_own_tensors_and_lines():
    program, order = texpr.compile(GATHERS, arch="sm_80"), np.roll(np.arange(8), 1)
    assert [kernel["name"] for kernel in program.bundle.manifest["kernels"]] == ["texpr_f_0"]
    assert program(np.arange(8), order, order, order, on="sim")[2].tolist() == np.roll(np.arange(8), 3).tolist()
    for bad, place in enumerate(("2:38", "3:38", "4:40")):
        with pytest.raises(texpr.LaunchError, match=f":{place}: error: an index is out of bounds"):
            program(np.arange(8), *(order + (n == bad) for n in range(3)), on="sim")


def test_what_is_known_around_a_launch_tells_it_apart():
    copy = "@grid @threads(32) par R |r| {{ {}[r, :] = x[r, :] }}"
    source = f"""pub fn f(x: [R, 128], z: [Q], mut u: [R, 128], mut v: [R, 128], mut w: [R, 128]) {{
        if aligned(16, x) && aligned(16, u) {{ {copy.format("u")} }} else {{ {copy.format("u")} }}
        if Q > 3 && aligned(16, z) {{ {copy.format("v")} }}
        if R < 100 {{ {copy.format("w")} }}
    }}"""
    assert names_of(source) == ["texpr_f_0", "texpr_f_1", "texpr_f_1", "texpr_f_3"]


def test_the_index_of_a_loop_of_launches_may_be_negative():
    source = "pub fn f(mut x: i64[N], K: size) { seq -K:2 |k| { x(i) = x(N - 1 - i) * 10 + k / 2 } }"
    texpr.compile(source, arch="sm_80")(x := np.zeros(2, np.int64), 3, on="sim")
    assert x.tolist() == [-21100] * 2


def test_the_file_of_ptx_assembles_whole_and_kernel_by_kernel():
    bundle = texpr.compile(SINES, defines={"ONE": 1}, arch="sm_80").bundle
    ptx, [image] = bundle.files["f.sm_80.ptx"].decode(), bundle.manifest["images"]
    assert set(Assembler().assemble(ptx, "sm_80").resources) == {"texpr_f_0", "texpr_f_1"}
    cubins = [Assembler().assemble(module, "sm_80").data for module in modules_in(ptx)]
    assert [hashlib.sha256(cubin).hexdigest() for cubin in cubins] == image["cubins"] and len(cubins) == 2


def test_kernels_that_print_and_use_shared_memory_assemble_as_one_file():
    kernel = """@grid @threads(32) par 1 {{
        let t: f32[32] {{shared}} = x; y(i) += t(31 - i) * {}; cuda.printf("%f\\n", t[0])
    }}"""
    source = f"pub fn f(x: [32], mut y: [32]) {{ {kernel.format(2)}\n{kernel.format(3)} }}"
    [lowered] = compilation_of(source).lower("f", ["sm_80"])
    assert set(Assembler().assemble(lowered.ptx, "sm_80").resources) == {"texpr_f_0", "texpr_f_1"}


def test_a_module_with_no_places():
    module = texpr.parse(GATHERS)
    with module.context:
        for op in nested(module.operation):
            op.operation.location = ir.Location.unknown()
    program, order = texpr.compile(module, arch="sm_80"), np.arange(8)
    assert program(order, order, order, order, on="sim")[2].tolist() == order.tolist()
    with pytest.raises(texpr.LaunchError, match="an index is out of bounds"):
        program(order, order + 1, order, order, on="sim")


def test_only_a_kernel_that_has_changed_is_compiled_again(tmp_path, monkeypatch):
    def build(source, one):
        compilation = compilation_of(source, defines={"ONE": one})
        return compilation.bundle(compilation.lower("f", ["sm_80"])).files

    moved, compiled, lower = "// A remark.\n" + SINES.replace("par", " par"), [], kernels._lower
    afresh = build(moved, 2)
    monkeypatch.setenv("TEXPR_CACHE_DIR", str(tmp_path))
    build(SINES, 1)
    monkeypatch.setattr(kernels, "_lower", lambda *given, **named: compiled.append(1) or lower(*given, **named))
    monkeypatch.setattr("texpr_mlir.base.parallel.cores", lambda: 1)
    assert build(moved, 2) == afresh and len(compiled) == 1


def test_a_build_on_all_cores_gives_the_same_bytes_and_messages(tmp_path):
    (tmp_path / "f.texpr").write_text(SINES)
    (tmp_path / "g.texpr").write_text(SINES.replace("+ ONE }", "; if u[i] > 0 { cuda.sync() } }"))

    def build(file, cores):
        command = [sys.executable, "-m", "texpr_mlir", "build", file, "--arch", "sm_80", "-o", f"on{len(cores)}"]
        command += ["-DONE=1"] * (file == "f.texpr")
        done = subprocess.run(
            ["taskset", "-c", ",".join(map(str, cores)), *command], cwd=tmp_path, capture_output=True, text=True
        )
        return done.stderr or {path.name: path.read_bytes() for path in (tmp_path / f"on{len(cores)}").iterdir()}

    every = sorted(os.sched_getaffinity(0))
    assert build("f.texpr", every) == (files := build("f.texpr", every[:1])) and "f.c" in files
    assert build("g.texpr", every).startswith("g.texpr:3:")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_the_command_compiles_kernels_side_by_side(tmp_path):
    (tmp_path / "forks.py").write_text(FORKS)
    (tmp_path / "f.texpr").write_text("pub fn f(x: [N]): [] { s() +=! x(i) }")
    words = [sys.executable, "-m", "texpr_mlir", "build", "f.texpr", "--arch=sm_80", "--plugin=forks.py", "-o", "out"]
    settings = {name: text for name, text in os.environ.items() if not name.endswith("_THREADS")}
    assert b"forked" in subprocess.check_output(words, cwd=tmp_path, env=settings | {"TEXPR_CACHE_DIR": ""})
