"""Parse a source, and each file that it imports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from texpr_mlir.base.source import BUILT_INS, LIBRARY, read_source
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.syntax.parser import parse
from texpr_mlir.frontend.wording import error, listed

_IN_LIBRARY = "texpr/"


@dataclass(frozen=True, eq=False)
class File:
    items: Sequence[tree.Item]
    imports: Sequence["File"] = ()


def parse_files(text: str, file: str) -> dict[Path, File]:
    """By their real paths, each after those that it imports. So the source itself is last."""
    files, active = dict[Path, File](), dict[Path, str]()

    def load(text: str, file: str) -> None:
        active[Path(file).resolve()] = Path(file).name
        nodes = parse(text, file)
        imports = [imported(node) for node in nodes if isinstance(node, tree.Import)]
        files[active.popitem()[0]] = File([node for node in nodes if not isinstance(node, tree.Import)], imports)

    def imported(node: tree.Import) -> File:
        if (real := (path := _path_of(node)).resolve()) in active:
            names = [*list(active.values())[list(active).index(real) :], active[real]]
            cycle = " imports ".join(f"`{name}`" for name in names)
            raise error(node.place, "these imports make a cycle", cycle, help="move what they share to a third file")
        if len(active) > limits.NESTING:
            raise error(node.place, f"imports nest deeper than the limit of {limits.NESTING} levels")
        if real not in files:
            load(read_source(path).text, str(path))
        return files[real]

    load(text, file)
    return files


@cache
def builtins_file(name: str) -> File:
    source = read_source(BUILT_INS / f"{name}.texpr")
    [file] = parse_files(source.text, source.file).values()
    return file


def _path_of(node: tree.Import) -> Path:
    if node.path.startswith(_IN_LIBRARY):
        path = LIBRARY / node.path.removeprefix(_IN_LIBRARY)
        note = f"the library has {listed(sorted(_IN_LIBRARY + each.name for each in LIBRARY.glob('*.texpr')))}"
    else:
        path, note = Path(node.place.file).parent / node.path, "the path starts from the folder of this source"
    if not path.is_file():
        raise error(node.place, f"there is no file `{node.path}`", note)
    return path


def paths_needed(text: str, file: str) -> list[Path]:
    """All that a build of the source reads, the CUDA C++ of its `extern fn`s too."""
    files = parse_files(text, file)
    externs = (item for own in files.values() for item in own.items if isinstance(item, tree.Extern))
    paths = [*files, *((Path(item.place.file).parent / item.path).resolve() for item in externs)]
    return [path for path in dict.fromkeys(paths) if path.is_file()]
