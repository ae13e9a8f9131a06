"""Write bundles and results to a folder, all or nothing, and read bundles back."""

import errno
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from texpr_mlir.architectures import ARCHITECTURES
from texpr_mlir.errors import LaunchError
from texpr_mlir.manifest import FORMAT_VERSION, Bundle


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """No file is replaced until all are written."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".texpr-", dir=folder) as staging:
            for name, data in files.items():
                if (folder / name).is_dir():
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(folder / name))
                Path(staging, name).write_bytes(data)
            for name in files:
                Path(staging, name).replace(folder / name)
    except OSError:
        for path in missing:
            with suppress(OSError):
                path.rmdir()
        raise


def write_bundles(folder: Path, bundles: Sequence[Bundle]) -> None:
    files = {name: data for bundle in bundles for name, data in bundle.files.items()}
    write_files(folder, files)
    # What an earlier build with other flags left would no longer match the manifest.
    for bundle in bundles:
        for name in _optional_files(bundle):
            if name not in files and (folder / name).is_file():
                (folder / name).unlink()


def bundle_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.json") if path.with_suffix(".c").is_file())


def read_bundle(folder: Path, name: str | None) -> Bundle:
    """`name` may be None if the folder holds one bundle."""
    names = bundle_names(folder)
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        wanted = "" if name is None else f" named `{name}`"
        problem = "several bundles" if name is None and names else f"no bundle{wanted}"
        raise LaunchError(
            f"error: {folder} holds {problem}" + (f"\nhelp: name one of {', '.join(names)}" * bool(names))
        )
    try:
        return _read_files(folder, name)
    except OSError as error:
        raise LaunchError(f"error: cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise LaunchError(f"error: {folder / name}.json is not the manifest of a bundle") from None


def _read_files(folder: Path, name: str) -> Bundle:
    bare = Bundle(name, {f"{name}.json": (folder / f"{name}.json").read_bytes()})
    if (version := bare.manifest["format_version"]) != FORMAT_VERSION:
        raise LaunchError(
            f"error: {folder / name}.json has format version {version}, but this TExpr reads version {FORMAT_VERSION}"
            "\nhelp: build the bundle again"
        )
    names = [f"{bare.signature.name}.c", *(f"{name}.{arch}.ptx" for arch in bare.archs)]
    optional = (f"{name}.h", f"{name}.hpp", bare.library_file, bare.object_file)
    names += [file for file in optional if (folder / file).is_file()]
    return Bundle(name, {**bare.files, **{file: (folder / file).read_bytes() for file in names}})


def _optional_files(bundle: Bundle) -> list[str]:
    return [bundle.library_file, bundle.object_file, *(f"{bundle.name}.{arch}.ptx" for arch in ARCHITECTURES)]
