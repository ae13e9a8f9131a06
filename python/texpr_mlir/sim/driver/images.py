"""Finds the PTX that a cubin was made from, through the manifests of the bundles in a directory."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.ptx.syntax import Module, parse

_parse = lru_cache(maxsize=32)(parse)


def module_for(cubin: bytes, bundles: Path) -> Module:
    digest = hashlib.sha256(cubin).hexdigest()
    for manifest in sorted(bundles.glob("*.json")):
        if name := _ptx_names(manifest).get(digest):
            try:
                return _parse((bundles / name).read_text(errors="replace"), str(bundles / name))
            except OSError as error:
                raise Fault(f"cannot read `{bundles / name}`: {error.strerror}") from None
    raise Fault(
        f"the program loaded a cubin that no bundle in `{bundles}` lists",
        "the simulator runs PTX, so it needs the bundles that the program was built with",
    )


def _ptx_names(manifest: Path) -> dict[str, str]:
    try:
        return {image["cubin_sha256"]: image["ptx"] for image in json.loads(manifest.read_bytes())["images"]}
    except (OSError, ValueError, LookupError, TypeError):
        return {}  # Other JSON files may lie in the directory.
