"""Put the bundle of one entry point together, in memory."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from texpr_mlir.architectures import ARCHITECTURES
from texpr_mlir.bundle import spelling
from texpr_mlir.bundle.interface import signature_of
from texpr_mlir.bundle.ptxas import Assembler, Cubin
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.manifest import FORMAT_VERSION, Bundle, Signature, manifest_bytes
from texpr_mlir.pipelines.results import Lowered


def assemble_bundle(lowered: Sequence[Lowered], *, ptxas: str | None = None, siblings: Collection[str] = ()) -> Bundle:
    """`lowered` has an item for each architecture. `siblings` names the other entry points of the source file."""
    lowered = sorted(lowered, key=lambda item: ARCHITECTURES[item.arch].capability)
    lowered = [replace(item, ptx=_without_folders(item.ptx)) for item in lowered]
    hosts = {item.arch: entry_points(item.host)[0] for item in lowered}
    function = hosts[lowered[0].arch]
    signature = signature_of(function)
    # In MLIR a name may be any string, and these become the names of files.
    for name in (signature.name, *(output.name for output in signature.outputs)):
        if not re.fullmatch(r"[^\x00-\x2f:-@\[-^`{-\x7f]+", name):
            raise error_at(function, f"the name {name!r} must be made of letters, digits and underscores")

    assembler = Assembler(ptxas)
    with ThreadPoolExecutor() as pool:
        jobs = {item.arch: pool.submit(assembler.assemble, item.ptx, item.arch) for item in lowered}
        from texpr_mlir.bundle.sources import render_sources  # Jinja loads while ptxas runs.

        toolkit_major = assembler.toolkit_major()
        cubins = {arch: job.result() for arch, job in jobs.items()}

    files = render_sources(hosts, {arch: cubin.data for arch, cubin in cubins.items()}, toolkit_major, siblings)
    files |= {f"{signature.name}.{item.arch}.ptx": item.ptx.encode() for item in lowered}
    manifest = _manifest(signature, lowered, cubins, toolkit_major)
    files[f"{signature.name}.json"] = manifest_bytes(manifest)
    return Bundle(signature.name, files)


def _without_folders(ptx: str) -> str:
    r"""A bundle must not depend on where its source lay, and ptxas copies these paths into the cubin.

    >>> print(_without_folders(r'.file 1 "/home/me/\"f\".texpr"'))
    .file 1 "_f_.texpr"
    """

    def shorten(directive: re.Match[str]) -> str:
        name = re.sub(r'\\[\\"]', "_", directive[2].rpartition("/")[2])  # ptxas cannot read these escapes.
        return f'{directive[1]}"{name}"'

    return re.sub(r'^([ \t]*\.file\s+\d+\s+)"(.*)"$', shorten, ptx, flags=re.MULTILINE)


def _manifest(
    signature: Signature, lowered: Sequence[Lowered], cubins: Mapping[str, Cubin], toolkit_major: int
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "name": signature.name,
        "symbol": spelling.identifier(signature.name),
        "signature": {
            "text": str(signature),
            "sizes": signature.sizes,
            "parameters": [asdict(parameter) for parameter in signature.parameters],
            "results": [asdict(result) for result in signature.results],
            **({"allocates": True} if signature.allocates else {}),
        },
        "conditions": signature.conditions,
        "cuda_major": toolkit_major,
        "compiled": {},
        "images": [
            {
                "arch": arch,
                "ptx": f"{signature.name}.{arch}.ptx",
                "cubin_sha256": hashlib.sha256(cubin.data).hexdigest(),
            }
            for arch, cubin in cubins.items()
        ],
        "kernels": [
            {
                "name": kernel.name,
                "arch": item.arch,
                "guard": kernel.guard,
                "threads": kernel.threads,
                "shared_bytes": kernel.shared_bytes,
                **asdict(cubins[item.arch].resources[kernel.name]),
            }
            for item in lowered
            for kernel in item.kernels
        ],
    }
