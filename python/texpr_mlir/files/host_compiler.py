"""Compile a bundle's stub with the machine's C compiler: `$CC`, or else `cc`."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.files.manifest import Bundle


def with_object(bundle: Bundle) -> Bundle:
    return _with_compiled(bundle, bundle.object_file, ["-c"])


def with_library(bundle: Bundle) -> Bundle:
    # Before glibc 2.34, dlopen is in a library of its own.
    return _with_compiled(bundle, bundle.library_file, ["-shared", f"-Wl,-soname,{bundle.library_file}", "-ldl"])


def _compiler() -> list[str]:
    """A path is made absolute, as the compiler runs in another folder."""
    try:
        name, *flags = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise CompileError(Diagnostic(f"the variable CC is not a command: {str(error).lower()}")) from None
    return [os.path.abspath(name) if "/" in name else name, *flags]


def _with_compiled(bundle: Bundle, output: str, flags: list[str]) -> Bundle:
    if output in bundle.files:
        return bundle
    stub = f"{bundle.name}.c"
    command = [*_compiler(), "-std=c99", "-O1", "-fPIC", stub, "-o", output, *flags]
    with tempfile.TemporaryDirectory(prefix="texpr-") as scratch:
        Path(scratch, stub).write_bytes(bundle.files[stub])
        try:
            # Relative names keep the scratch folder's out of the output.
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        except OSError as error:
            message = f"cannot run the C compiler `{command[0]}`: {error.strerror}"
            raise CompileError(Diagnostic(message, help="install one, or name it in the variable CC")) from None
        if done.returncode or not Path(scratch, output).is_file():
            notes = tuple(done.stderr.splitlines()[:10])
            raise CompileError(Diagnostic(f"`{command[0]}` could not compile {stub}", notes=notes))
        return bundle.with_compiled(output, Path(scratch, output).read_bytes())
