"""Compile the device functions that `extern` names with NVRTC, and link them into a module's PTX."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.dialect.instructions import EXTERN_PREFIX
from texpr_mlir.dialect.ops import InstructionOp
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.targets.ptx_text import as_one_module

WRAPPER_PREFIX = "texpr_extern_"

_NARROW_FLOATS = {
    DType.F16: ("__half", "cuda_fp16.h"),
    DType.BF16: ("__nv_bfloat16", "cuda_bf16.h"),
    DType.F8E4M3: ("__nv_fp8_e4m3", "cuda_fp8.h"),
    DType.F8E5M2: ("__nv_fp8_e5m2", "cuda_fp8.h"),
}
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_BITS = """template <typename To, typename From> static __device__ To texpr_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}"""
_HEADER = re.compile(r"^\.(?:version|target|address_size)\b.*\n", re.MULTILINE)
_VERSION = re.compile(r"^\.version (\d+)\.(\d+)", re.MULTILINE)
_MESSAGE = re.compile(r"(.+?)\((\d+)\): (?:catastrophic )?error(?: #\S+)?: (.*)")
_WRAPPERS = "wrappers.cu"


@dataclass(frozen=True)
class DeviceFunction:
    name: str
    path: str
    parameters: tuple[tuple[DType, str], ...]  # Each with nothing, `*` or `const *`.
    result: DType | None
    place: Place | None


def functions_called(instructions: Iterable[InstructionOp]) -> list[DeviceFunction]:
    found: dict[str, DeviceFunction] = {}
    for op in instructions:
        if (name := op.callee.value).startswith(EXTERN_PREFIX):
            pointers = [
                "" if not is_buffer(v) else "*" if op.may_write(n) else "const *" for n, v in enumerate(op.inputs)
            ]
            parameters = tuple(zip((dtype_of(value.type) for value in op.inputs), pointers, strict=True))
            result = None if op.output is None else dtype_of(op.output.type)
            function = DeviceFunction(name.removeprefix(EXTERN_PREFIX), op.text.value, parameters, result, place_of(op))
            first = found.setdefault(name, function)
            if (first.path, first.parameters, first.result) != (function.path, parameters, result):
                raise CompileError(Diagnostic(f"`{function.name}` is called with two signatures", function.place))
    return list(found.values())


def link(ptx: str, functions: Sequence[DeviceFunction], arch: str) -> str:
    """Put the functions' code where the module declares the first of them. All kernels then share its variables."""
    if not functions:
        return ptx
    code = _compile(functions, arch)
    version = max(tuple(map(int, found.groups())) for text in (ptx, code) for found in _VERSION.finditer(text))
    body = iter([re.sub(r"^//.*\n", "", _HEADER.sub("", code), flags=re.MULTILINE)])
    declaration = rf"^\.extern \.func\s*(?:\([^)]*\))?\s*{WRAPPER_PREFIX}\w+\s*\([^)]*\)[^;]*;"
    linked = re.sub(declaration, lambda _: next(body, ""), as_one_module(ptx), flags=re.MULTILINE)
    return _VERSION.sub(".version {}.{}".format(*version), linked, count=1)


def _type(dtype: DType) -> str:
    if dtype.is_float:
        return _NARROW_FLOATS[dtype][0] if dtype in _NARROW_FLOATS else "float" if dtype is DType.F32 else "double"
    return "bool" if dtype is DType.BOOL else f"{'signed' if dtype.is_signed else 'unsigned'} {_INTEGERS[dtype.bits]}"


def _word(dtype: DType) -> str:
    return f"unsigned {_INTEGERS[max(dtype.bits, 32)]}"


def _wrapper(function: DeviceFunction) -> str:
    """It has a C name, and C++ picks among the overloads of the user's."""
    typed = list(enumerate(function.parameters))
    parameters = [f"{f'{_type(dtype)} {pointer}' if pointer else _word(dtype)} x{n}" for n, (dtype, pointer) in typed]
    arguments = [f"x{n}" if pointer else f"texpr_bits<{_type(dtype)}>(x{n})" for n, (dtype, pointer) in typed]
    call, result = f"::{function.name}({', '.join(arguments)})", function.result
    body = call if result is None else f"return texpr_bits<{_word(result)}, {_type(result)}>({call})"
    head = f"{'void' if result is None else _word(result)} {WRAPPER_PREFIX}{function.name}({', '.join(parameters)})"
    return f'extern "C" __device__ {head} {{ {body}; }}'


def _compile(functions: Sequence[DeviceFunction], arch: str) -> str:
    from cuda.bindings import nvrtc  # Few programs need it.

    dtypes = {dtype for f in functions for dtype in (f.result, *(dtype for dtype, _ in f.parameters))}
    includes = sorted({header for dtype, (_, header) in _NARROW_FLOATS.items() if dtype in dtypes})
    paths = list(dict.fromkeys(function.path for function in functions))
    if unfit := next((f for f in functions if '"' in f.path or not f.path.isprintable()), None):
        raise CompileError(Diagnostic(f"C++ cannot include a file whose path is {json.dumps(unfit.path)}", unfit.place))
    lines = [
        *(f"#include <{name}>" for name in includes),
        *(f'#include "{path}"' for path in paths),
        *_BITS.split("\n"),
    ]
    text = "\n".join([*lines, *map(_wrapper, functions)])
    toolkit = distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include")
    flags = [f"--gpu-architecture={arch.replace('sm_', 'compute_')}", "--relocatable-device-code=true", f"-I{toolkit}"]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), _WRAPPERS.encode(), 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        failed = status != nvrtc.nvrtcResult.NVRTC_SUCCESS
        size_of, read = (
            (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            if failed
            else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        )
        output = bytearray(size_of(program)[1])
        read(program, output)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    result = output.rstrip(b"\0").decode(errors="replace")
    if failed:
        raise _failure(result, functions, first_wrapper_line=len(lines) + 1)
    return result


def _failure(log: str, functions: Sequence[DeviceFunction], first_wrapper_line: int) -> CompileError:
    diagnostics, sources = [], {}
    for file, line, message in _MESSAGE.findall(log)[:10]:
        if file != _WRAPPERS and Path(file).is_file():
            sources[file] = Path(file).read_text(errors="replace")
            diagnostics.append(Diagnostic(message, Place(file, int(line), 1)))
        else:
            function = functions[min(max(int(line) - first_wrapper_line, 0), len(functions) - 1)]
            problem = f"cannot call `{function.name}` of {Path(function.path).name} as it is declared"
            diagnostics.append(Diagnostic(problem, function.place, (message,), "it must be a `__device__` function"))
    notes = tuple(log.splitlines()[:10])
    return CompileError(diagnostics or Diagnostic("NVRTC refused the C++", functions[0].place, notes), sources)
