"""The stub declares the driver's functions and constants itself. They must be those of cuda.h."""

from pathlib import Path

import texpr_mlir.bundle
from bundle.hand_lowered import CUDA_INCLUDE, succeed

DRIVER = Path(texpr_mlir.bundle.__file__).with_name("c") / "driver.c"

CHECK = """
#include <cuda.h>
#include <string_view>
#include <type_traits>
#include "driver.c"

// A type as the ABI passes it.
template <class T> struct Plain { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> struct Plain<T *> { using type = typename Plain<T>::type *; };
template <> struct Plain<CUtensorMap> { using type = void; };
template <> struct Plain<const CUlaunchConfig> { using type = const LaunchConfig; };
template <class R, class... A>
struct Plain<R(A...)> { using type = typename Plain<R>::type(typename Plain<A>::type...); };

#define EXPANDED(name) #name
#define SAME_FUNCTION(name, parameters)                                                 \\
  static_assert(std::is_same_v<Plain<decltype(name)>::type, int parameters>, #name); \\
  static_assert(std::string_view(#name) == EXPANDED(name), "cuda.h renames " #name);
DRIVER_FUNCTIONS(SAME_FUNCTION)
TIMING_FUNCTIONS(SAME_FUNCTION)

#define SAME_CONSTANT(ours, theirs, value) static_assert(int(ours) == int(theirs), #ours);
DRIVER_CONSTANTS(SAME_CONSTANT)

static_assert(sizeof(CUtensorMap) == TENSOR_MAP_BYTES && TENSOR_MAP_ALIGNMENT % alignof(CUtensorMap) == 0);
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig) && sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
int main() {}
"""


def test_declarations_match_the_header(tmp_path):
    (tmp_path / "check.cpp").write_text(CHECK)
    assert (
        succeed("c++", "-std=c++17", "-fsyntax-only", CUDA_INCLUDE, f"-I{DRIVER.parent}", tmp_path / "check.cpp") == ""
    )
