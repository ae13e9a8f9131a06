"""A blob is some files, compressed as one. Its key is their hash, so an archive holds each distinct program once."""

import hashlib
import json
import lzma
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from texpr_mlir.files.manifest import Bundle
from texpr_mlir.runtime.program import Program
from tools.gpu.jobs import BLOBS, ROOT

IMAGES = ROOT / "images"  # Only in a rehearsal: where the stand-in driver looks for the PTX of a cubin.


def compress(files: Mapping[str, bytes]) -> bytes:
    listing = json.dumps({name: len(data) for name, data in files.items()}).encode()
    return lzma.compress(b"".join([listing, b"\n", *files.values()]))


def expand(blob: bytes) -> dict[str, bytes]:
    listing, _, contents = lzma.decompress(blob).partition(b"\n")
    files, start = {}, 0
    for name, size_bytes in json.loads(listing).items():
        files[name] = contents[start : (start := start + size_bytes)]
    return files


def key_of(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()[:16]


def files_of(bundle: Bundle) -> dict[str, bytes]:
    """The stub's source would only repeat the cubins that its library holds."""
    return {name: data for name, data in bundle.files.items() if Path(name).suffix in (".json", ".ptx", ".so")}


def bundle_of(files: Mapping[str, bytes]) -> Bundle:
    return Bundle(next(Path(name).stem for name in files if name.endswith(".json")), files)


def read(*keys: str) -> dict[str, bytes]:
    return {name: data for key in keys for name, data in expand((ROOT / BLOBS / key).read_bytes()).items()}


@lru_cache(maxsize=64)
def load(key: str) -> Program:
    bundle = bundle_of(read(key))
    if IMAGES.is_dir():
        [image] = bundle.manifest["images"]
        (IMAGES / f"{key}.ptx").write_bytes(bundle.files[image["ptx"]])
        (IMAGES / f"{key}.json").write_text(json.dumps({"images": [image | {"ptx": f"{key}.ptx"}]}))
    return Program(bundle)
