"""The step that needs MLIR. The archive holds `index.json` and, for each case, a folder of bundles and runs."""

import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from texpr_mlir.compilation import Compilation, parse_module
from texpr_mlir.dtypes import DType
from texpr_mlir.errors import CompileError
from texpr_mlir.host_compiler import with_library
from texpr_mlir.manifest import Bundle, Signature
from texpr_mlir.runtime.values import convert_arguments, portable
from texpr_mlir.source import Source, read_source


def build(cases: Sequence[Any], archive: Path) -> int:
    """A case has `name`, `source`, `fn`, `dtype`, `defines`, `rtol`, `atol` and `runs()`."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    index = []
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for number, case in enumerate(cases):
            try:
                bundles = _bundles(case)
            except CompileError as error:
                print(f"{case.name}: {error}")
                continue
            for build_name, bundle in bundles.items():
                for file, data in bundle.files.items():
                    packed.writestr(f"{number}/{build_name}/{file}", data)
            runs = list(_runs(case, bundles["native"].signature))
            for run, data in enumerate(runs):
                packed.writestr(f"{number}/{run}.npz", data)
            entry = {"name": case.name, "folder": str(number), "runs": len(runs), "rtol": case.rtol, "atol": case.atol}
            index += [entry | {"build": build_name} for build_name in bundles]
        packed.writestr("index.json", json.dumps(index))
    built = len({entry["folder"] for entry in index})
    print(f"{archive}: {built} of {len(cases)} cases, {archive.stat().st_size / 1e6:.1f} MB")
    return int(not cases or built < len(cases))


def _bundles(case: Any) -> dict[str, Bundle]:
    """Besides the usual bundle, one in which the code for sm_80 is assembled for Hopper, so that one GPU tests both."""
    source = read_source(case.source) if isinstance(case.source, Path) else Source(f"{case.name}.texpr", case.source)
    module = parse_module(source, case.fn, case.defines, case.dtype and DType(case.dtype))
    compilation = Compilation(module, source, case.fn)
    lowered = compilation.lower(compilation.names[0], getattr(case, "archs", None))
    crossed = [
        replace(item, arch="sm_90a", ptx=item.ptx.replace(".target sm_80", ".target sm_90a"))
        for item in lowered
        if item.arch == "sm_80"
    ]
    builds = {"native": lowered, "sm_80": crossed}
    return {name: with_library(compilation.bundle(items)) for name, items in builds.items() if items}


def _runs(case: Any, signature: Signature) -> Iterator[bytes]:
    halved = {output.name for output in signature.outputs if output.dtype.is_float and output.dtype.bits < 32}
    for inputs, expected in case.runs():
        arrays: dict[str, Any] = {f"in_{n}": portable(a) for n, a in convert_arguments(signature, inputs).items()}
        for name, value in expected.items():
            array = portable(np.asarray(value))
            arrays[f"out_{name}"] = array.astype(np.float32) if name in halved else array
        stream = io.BytesIO()
        np.savez(stream, **arrays)
        yield stream.getvalue()
