"""A CMake project in a folder with spaces, built against the installed wheel and run on the simulator."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import texpr_mlir as texpr
from bundle.hand_lowered import succeed
from bundle.installing import CHECKOUT, build_wheel, install
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.tuning.records import Entry, Tuning, print_tunings

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")

FILL = "const V = 1\npub fn fill(N: size): (y: i32[N]) { par N/T |t| { par T |i| { y[t*T + i] = V } } }"
MAIN = """#include <cstdio>
#include <dlfcn.h>
#include "fill.hpp"
template <class... A> void drive(const char *name, A... arguments) {
  reinterpret_cast<int (*)(A...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}
int main() {
  void *context, *y;
  int shapes[] = {20}, last = 0;
  drive("cuInit", 0), drive("cuDevicePrimaryCtxRetain", &context, 0), drive("cuCtxSetCurrent", context);
  drive("cuMemAlloc_v2", &y, sizeof(int) * 20);
  texpr::fill::Program().launch_program(shapes, nullptr, &y, nullptr);
  drive("cuMemcpyDtoH_v2", &last, static_cast<int *>(y) + 19, sizeof last);
  std::printf("%d", last);
}
"""
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(application CXX)
{}
add_executable(application main.cpp)
target_link_libraries(application PRIVATE kernels ${{CMAKE_DL_LIBS}})
"""
LIBRARY = """find_package(TExpr REQUIRED)
texpr_add_library(kernels SOURCES "the fill.texpr" other.texpr DEFINES V=${V} ARCH sm_90a TUNING "a tuning.json")"""
ORIGINS = """import sys, texpr_mlir.api.programs, texpr_mlir.pipelines.scheduling, texpr_mlir.sim.binaries
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("texpr_mlir")), sep="\\n")
print(texpr_mlir.sim.binaries.binary("libcuda.so.1"), sys.path, sep="\\n")
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    sources, prefix = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("environment")
    install(build_wheel(sources), prefix)
    shutil.rmtree(sources)
    return prefix


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "main.cpp").write_text(MAIN)
    (folder / "the fill.texpr").write_text(FILL)
    return folder


def configure(prefix, project, *flags):
    where = f"-DTExpr_DIR={succeed(prefix / 'bin/texpr', '--cmake-dir').strip()}"
    return subprocess.run(
        ["cmake", "-S", project, "-B", project / "out put", where, *flags], capture_output=True, text=True
    )


def build_and_run(command, project, bundles):
    log = succeed("cmake", "--build", project / "out put")
    return succeed(command, "sim", bundles, "--", project / "out put" / "application"), log.count("Building TExpr")


def assert_all_came_from(prefix, project):
    cache = (project / "out put" / "CMakeCache.txt").read_text()
    assert f"TExpr_EXECUTABLE:FILEPATH={prefix}/bin/texpr\n" in cache
    assert re.search(rf"^TExpr_DIR:\w+={re.escape(str(prefix))}/", cache, re.MULTILINE)
    *files, search_path = succeed(prefix / "bin/python", "-c", ORIGINS).splitlines()
    assert len(files) > 100 and all(file.startswith(f"{prefix}/") for file in files)
    assert str(CHECKOUT / "python") not in search_path


def test_it_rebuilds_just_what_has_changed(prefix, project):
    command = prefix / "bin/texpr"
    bundles, other = project / "out put" / "texpr" / "kernels", project / "other.texpr"
    (project / "CMakeLists.txt").write_text(PROJECT.format(LIBRARY))
    (project / "a tuning.json").write_bytes(print_tunings({}))
    (project / "my $ parts.texpr").write_text("const V = 1")
    other.write_text('import "my $ parts.texpr"\npub fn old(x: [4]): [4] { y(i) = V }')
    assert (done := configure(prefix, project, "-DV=7")).returncode == 0, done.stderr
    assert build_and_run(command, project, bundles) == ("7", 2)
    assert build_and_run(command, project, bundles) == ("7", 0)
    (project / "my $ parts.texpr").write_text("const V = 2")
    assert build_and_run(command, project, bundles) == ("7", 1)
    assert_all_came_from(prefix, project)
    other.write_text(other.read_text().replace("old", "renamed"))
    assert build_and_run(command, project, bundles) == ("7", 1)
    assert sorted(path.name for path in bundles.glob("*.h")) == ["fill.h", "renamed.h"]

    fingerprint = Compilation(texpr.parse(project / "the fill.texpr", defines={"V": 8}), None, None).fingerprint("fill")
    entry = Entry("sm_90a", {"N": 20}, {"N": [1, 99]}, {"tile T": "128"}, "a GPU", "us", 2, 1)
    (project / "a tuning.json").write_bytes(print_tunings({"fill": Tuning(fingerprint, (entry,))}))
    assert configure(prefix, project, "-DV=8").returncode == 0
    assert build_and_run(command, project, bundles) == ("8", 2)
    assert "prefer(N >= 1 && N <= 99)" in (bundles / "fill.json").read_text()

    other.write_text("pub fn broken(")
    assert "other.texpr:1:" in configure(prefix, project).stderr


def test_an_imported_model_builds_and_links_only_the_runtimes(prefix, project):
    pytest.importorskip("torch")
    shutil.rmtree(project)
    for name, place in (("model", project), ("app", project.with_name("app"))):
        shutil.copytree(CHECKOUT / "examples" / name, place)
    command, built = prefix / "bin/texpr", project / "out put"
    expected = succeed(prefix / "bin/python", project / "export.py")
    succeed(command, "import", "classifier.pt2", "-o", ".")
    assert (done := configure(prefix, project, f"-DMODEL={Path('classifier.texpr').absolute()}")).returncode == 0, (
        done.stderr
    )
    succeed("cmake", "--build", built)
    assert succeed(command, "sim", built / "texpr" / "model", "--", built / "classify") == expected
    libraries = re.findall(r"lib([\w+]+)\.so", succeed("ldd", built / "classify"))
    assert set(libraries) <= {"c", "m", "stdc++", "gcc_s", "dl", "pthread"}
    assert_all_came_from(prefix, project)


def test_a_bundle_that_is_checked_in_needs_no_texpr(project):
    command = Path(sys.executable).with_name("texpr")
    succeed(command, "build", project / "the fill.texpr", "--arch", "sm_80", "-o", project / "kernels")
    library = (
        "enable_language(C)\nadd_library(kernels kernels/fill.c)\ntarget_include_directories(kernels PUBLIC kernels)"
    )
    (project / "CMakeLists.txt").write_text(PROJECT.format(library))
    succeed("cmake", "-S", project, "-B", project / "out put")
    assert build_and_run(command, project, project / "kernels") == ("1", 0)
