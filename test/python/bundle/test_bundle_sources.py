"""The generated files: that they compile cleanly whatever the user's names and text, and what they hold."""

import hashlib
import itertools
import os
import re
import struct
import subprocess

import pytest

from bundle.hand_lowered import HERE, STRICT, SWEEP, build_mock_driver, bundle_of, fixed, lower, succeed
from texpr_mlir.base.errors import CompileError
from texpr_mlir.bundle.assemble import assemble_bundle
from texpr_mlir.bundle.ptxas import Assembler, Resources, parse_report
from texpr_mlir.files.folders import write_bundles
from texpr_mlir.files.host_compiler import with_library, with_object
from texpr_mlir.runtime.library import Library


@pytest.mark.parametrize("compiler", ["cc -std=c99 -O2", "c++ -x c++ -std=c++11"])
def test_stubs_compile_cleanly_with_no_other_file(tmp_path, compiler):
    for bundle in (bundle_of(SWEEP), bundle_of("func.func @nothing() { return }", ("sm_80",))):
        (tmp_path / "stub.c").write_bytes(bundle.files[f"{bundle.name}.c"])
        assert succeed(*compiler.split(), *STRICT, "-Wshadow", "-c", "stub.c", cwd=tmp_path) == ""


def test_both_levels_of_the_cpp_program(tmp_path):
    write_bundles(tmp_path, [with_object(bundle_of(SWEEP)), with_object(bundle_of(fixed("idle")))])
    linked = ["sweep.o", "idle.o", build_mock_driver(tmp_path), f"-Wl,-rpath,{tmp_path}"]
    succeed("c++", "-std=c++11", *STRICT, "-I.", HERE / "program_levels.cpp", *linked, cwd=tmp_path)
    assert succeed(tmp_path / "a.out") == ""


def test_awkward_names_link_into_one_program(tmp_path):
    spaces = {"std": "std", "template": "template_", "errno": "errno_", "status": "status", "Error": "Error_"}
    spaces |= {"größe": "gr_u00f6_u00dfe", "std_error": "std_error"}
    parameters = ["NULL", "class", "workspace", "shapes", "β", "__LINE__", "in"]
    hosts = [fixed(name, parameter) for name, parameter in zip(spaces, parameters, strict=True)]
    write_bundles(tmp_path, [bundle_of(host, ("sm_80",), tuple(spaces)) for host in hosts])
    total = " + ".join(f"texpr::{space}::Program().getWorkspaceBytes()" for space in spaces.values())
    includes = "".join(f'#include "{name}.hpp"\n' for name in spaces)
    (tmp_path / "main.cpp").write_text(f"#include <cerrno>\n{includes}int main() {{ return {total}; }}\n")
    succeed("c++", *STRICT, "main.cpp", "-x", "c", *(f"{name}.c" for name in spaces), cwd=tmp_path)
    assert succeed(tmp_path / "a.out") == ""


@pytest.mark.parametrize("name", ["features", "stdint", "stddef", "time", "math"])
def test_an_entry_point_does_not_hide_the_header_of_its_name(tmp_path, name):
    write_bundles(tmp_path, [bundle_of(fixed(name), ("sm_80",))])
    succeed("cc", "-std=c99", *STRICT, "-I.", "-c", f"{name}.c", cwd=tmp_path)
    system = "#include <stdint.h>\n#include <cmath>\n#include <math.h>\n#include <time.h>\n"
    main = f"int main() {{ return texpr::{name}::Program().getWorkspaceBytes() + !time(NULL) + int(sqrt(0)); }}\n"
    for first, second in itertools.permutations([system, f'#include "{name}.hpp"\n']):
        (tmp_path / "main.cpp").write_text(first + second + main)
        succeed("c++", *STRICT, "-I.", "main.cpp", f"{name}.o", cwd=tmp_path)
    assert succeed(tmp_path / "a.out") == ""


@pytest.mark.parametrize("type_", ["float", "void *", "std::string"])
def test_shapes_that_are_no_integers_do_not_compile(tmp_path, type_):
    write_bundles(tmp_path, [bundle_of(SWEEP, ("sm_80",))])
    call = "texpr::sweep::Program().launch_program(shapes, nullptr, nullptr, nullptr)"
    (tmp_path / "main.cpp").write_text(f'#include "sweep.hpp"\nvoid f({type_} *shapes) {{ {call}; }}\n')
    done = subprocess.run(["c++", "-fsyntax-only", "main.cpp"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "shapes must be integers" in done.stderr


def test_an_entry_point_keeps_its_name_beside_anothers_poll(tmp_path):
    names = ("f", "f_poll", "f_workspace_exact")
    write_bundles(tmp_path, [with_library(bundle_of(fixed(name), ("sm_80",), names)) for name in names])
    succeed(
        "c++", *STRICT, "-fsyntax-only", *(f"-include{name}.hpp" for name in names), "-xc++", os.devnull, cwd=tmp_path
    )
    assert Library(tmp_path / "libf.so", "f").workspace_exact([3]) == 0


def test_text_stays_text(tmp_path):
    text = 'C */ "%s%n" ??/ \\ /* β \u202e {{ 1 }}'
    escaped = "".join(f"\\{byte:02X}" for byte in text.encode())
    bundle = with_library(bundle_of(SWEEP.replace("C % 8 == 0", escaped), ("sm_80",)))
    write_bundles(tmp_path, [bundle])
    succeed("cc", "-std=c99", *STRICT, "-fsyntax-only", "-include", "sweep.h", "sweep.c", cwd=tmp_path)
    with pytest.raises(Exception, match=re.escape(f"the condition `{text}` does not hold")):
        Library(tmp_path / "libsweep.so", "sweep").workspace_bytes([1, 1, 2, 0, 4])


def test_a_name_cannot_leave_the_folder():
    with pytest.raises(CompileError, match="letters, digits and underscores"):
        bundle_of(fixed("../up"))


def test_the_same_bytes_wherever_the_source_lies():
    here, there = (with_library(with_object(bundle_of(host))) for host in (SWEEP, SWEEP.replace("some/where", "/else")))
    assert here.files == there.files


def test_the_manifest_names_the_embedded_cubins():
    bundle = bundle_of(SWEEP)
    text = "pub fn sweep(x: bf16[R, C], starts: i32[R + 1], alpha: f32, T: size, mut acc: f32[4]): (y: f32[R, C * 2])"
    assert (str(bundle.signature), bundle.signature.conditions) == (text, ("C % 8 == 0",))
    assert [kernel["name"] for kernel in bundle.manifest["kernels"]] == ["tiled", "plain", "step"] * 2
    assert all(kernel["registers"] > 0 for kernel in bundle.manifest["kernels"])
    for image in bundle.manifest["images"]:
        cubin = Assembler().assemble(bundle.files[image["ptx"]].decode(), image["arch"]).data
        assert hashlib.sha256(cubin).hexdigest() == image["cubins"][0]
        words = re.search(rf"cubin_{image['arch']}_0\[\] = {{(.*?),\n}}", bundle.files["sweep.c"].decode(), re.DOTALL)[
            1
        ]
        assert b"".join(struct.pack("<Q", int(word, 0)) for word in words.split(",")).startswith(cubin)


def test_the_emitted_c_matches_its_golden():
    """TEXPR_UPDATE_GOLDENS=1 rewrites the file."""
    files = bundle_of(SWEEP, ("sm_90a",)).files
    emitted = files["sweep.h"] + files["sweep.c"][files["sweep.c"].index(b"\n/* ---- This program.") :]
    if os.environ.get("TEXPR_UPDATE_GOLDENS"):
        (HERE / "sweep.golden").write_bytes(emitted)
    assert emitted.decode() == (HERE / "sweep.golden").read_text()


def test_the_workspace_is_the_most_that_an_architecture_needs(tmp_path):
    smaller = SWEEP.replace("texpr.reserve %bytes, %most", "texpr.reserve %c256, %c256")
    write_bundles(tmp_path, [with_library(assemble_bundle([lower(SWEEP, "sm_90a"), lower(smaller, "sm_80")]))])
    library = Library(tmp_path / "libsweep.so", "sweep")
    for count_bytes in (library.workspace_bytes, library.workspace_exact):
        assert [count_bytes([1, 8, 2, steps, 4]) for steps in (0, 3)] == [256, 9 * 256]


def test_what_ptxas_refuses_is_a_diagnostic():
    with pytest.raises(CompileError, match=r"ptxas refused the code for sm_80\nnote: .*version"):
        Assembler().assemble("nonsense", "sm_80")
    with pytest.raises(CompileError, match="is it ptxas"):
        Assembler("true").toolkit_major()


def test_the_report_of_ptxas_is_read_for_each_kernel():
    slow = "(C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized in the function 'b'"
    report = f"""ptxas info    : {slow}
        ptxas info    : Compiling entry function 'a' for 'sm_90a'
            0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
        ptxas info    : Used 32 registers, used 1 barriers
        ptxas info    : Compiling entry function 'b' for 'sm_90a'
            24 bytes stack frame, 20 bytes spill stores, 28 bytes spill loads
        ptxas info    : Used 168 registers, used 1 barriers"""
    assert parse_report(report) == {"a": Resources(32, 0, 0, 0, ()), "b": Resources(168, 24, 20, 28, (slow,))}
