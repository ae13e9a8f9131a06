"""Finds the PTX that a cubin was made from, through the manifests of the bundles in a directory."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.ptx.syntax import Module, parse

_parse = lru_cache(maxsize=32)(parse)


class Images:
    def __init__(self, bundles: Path):
        self._bundles, self._names, self._modules = bundles, dict[str, str](), dict[str, Module]()

    def module_for(self, cubin: bytes) -> Module:
        if (digest := hashlib.sha256(cubin).hexdigest()) not in self._names:
            for manifest in sorted(self._bundles.glob("*.json")):
                self._names = _ptx_names(manifest) | self._names
        if (name := self._names.get(digest)) is None:
            raise Fault(
                f"the program loaded a cubin that no bundle in `{self._bundles}` lists",
                "the simulator runs PTX, so it needs the bundles that the program was built with",
            )
        if name not in self._modules:
            path = self._bundles / name
            try:
                self._modules[name] = _parse(path.read_text(errors="replace"), str(path))
            except OSError as error:
                raise Fault(f"cannot read `{path}`: {error.strerror}") from None
        return self._modules[name]


def _ptx_names(manifest: Path) -> dict[str, str]:
    try:
        images = json.loads(manifest.read_bytes())["images"]
        return {key: x["ptx"] for x in images for key in (x["cubins"] if "cubins" in x else [x["cubin_sha256"]])}
    except (OSError, ValueError, LookupError, TypeError):
        return {}  # Other JSON files may lie in the directory.
