"""Build the project's wheel, and install it into an environment of its own."""

import importlib.metadata
import shutil
import site
import sys
import venv
from pathlib import Path

from bundle.hand_lowered import succeed

CHECKOUT = Path(__file__).parents[3]
_BUILD = "from scikit_build_core.build import build_wheel; build_wheel('.', {'wheel.cmake': 'false'})"


def build_wheel(folder: Path) -> Path:
    """Compiling takes a minute, so the files that CMake installs come from the build of the editable install."""
    shutil.copytree(CHECKOUT / "python", folder / "python", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    for file in importlib.metadata.files("texpr-mlir"):
        if file.parts[0] == "texpr_mlir" and file.suffix != ".pyc":
            (folder / "python" / file).parent.mkdir(exist_ok=True)
            shutil.copy(file.locate(), folder / "python" / file)
    succeed(sys.executable, "-c", _BUILD, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def install(wheel: Path, prefix: Path) -> None:
    """The dependencies stay where they are. A path in a `.pth` file brings no further ones, so no editable install."""
    venv.create(prefix, symlinks=True)
    [packages] = prefix.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    succeed(prefix / "bin" / "python", "-m", "installer", "--compile-bytecode=0", wheel)
