"""Put the bundle of one entry point together, in memory."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.bundle import spelling
from texpr_mlir.bundle.interface import signature_of
from texpr_mlir.bundle.ptxas import Assembler, Cubin
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.gradients import BACKWARD, FORWARD
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.files.manifest import FORMAT_VERSION, Bundle, Signature, manifest_bytes
from texpr_mlir.pipelines.results import Lowered


def assemble_bundle(lowered: Sequence[Lowered], *, ptxas: str | None = None, siblings: Collection[str] = ()) -> Bundle:
    """`lowered` has an item for each architecture. `siblings` names the other entry points of the source file."""
    lowered = sorted(lowered, key=lambda item: ARCHITECTURES[item.arch].capability)
    hosts = {item.arch: entry_points(item.host)[0] for item in lowered}
    function = hosts[lowered[0].arch]
    signature = signature_of(function)
    # In MLIR a name may be any string, and these become the names of files.
    for name in (signature.name, *(output.name for output in signature.outputs)):
        if not re.fullmatch(r"[^\x00-\x2f:-@\[-^`{-\x7f]+", name):
            raise error_at(function, f"the name {name!r} must be made of letters, digits and underscores")

    assembler = Assembler(ptxas)
    toolkit_major = assembler.toolkit_major()
    with ThreadPoolExecutor(1) as pool:
        jobs = {item.arch: pool.submit(assembler.assemble_all, item.ptx, item.arch) for item in lowered if item.kernels}
        from texpr_mlir.bundle.sources import render_sources  # Jinja loads while ptxas runs.

        cubins = {arch: jobs[arch].result() if arch in jobs else [] for arch in hosts}

    files = render_sources(hosts, cubins, {item.arch: item.ptx for item in lowered}, toolkit_major, siblings)
    files |= {f"{signature.name}.{item.arch}.ptx": item.ptx.encode() for item in lowered}
    manifest = _manifest(signature, lowered, cubins, toolkit_major)
    files[f"{signature.name}.json"] = manifest_bytes(manifest)
    return Bundle(signature.name, files)


def _is_differentiable(lowered: Lowered) -> bool:
    return choice_of(entry_points(lowered.host)[0], "differentiable") is not None


def _manifest(
    signature: Signature, lowered: Sequence[Lowered], cubins: Mapping[str, Sequence[Cubin]], toolkit_major: int
) -> dict[str, Any]:
    resources = {(arch, name): used for arch, own in cubins.items() for x in own for name, used in x.resources.items()}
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
            **({"weights": signature.weights} if signature.weights else {}),
        },
        "conditions": signature.conditions,
        **({"passes": [signature.name + FORWARD, signature.name + BACKWARD]} if _is_differentiable(lowered[0]) else {}),
        "cuda_major": toolkit_major,
        "compiled": {},
        "images": [
            {
                "arch": arch,
                "ptx": f"{signature.name}.{arch}.ptx",
                "cubins": [hashlib.sha256(cubin.data).hexdigest() for cubin in own],
            }
            for arch, own in cubins.items()
        ],
        "kernels": [
            {
                "name": kernel.name,
                "arch": item.arch,
                "guard": kernel.guard,
                "threads": kernel.threads,
                "shared_bytes": kernel.shared_bytes,
                **asdict(resources[item.arch, kernel.name]),
            }
            for item in lowered
            for kernel in item.distinct_kernels
        ],
    }
