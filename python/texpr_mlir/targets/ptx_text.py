"""Join the PTX of kernels that were compiled apart into one file, and cut that into modules again. No MLIR."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import PurePath

# From a place as a module has it, to the true one: a file, a line and a column.
Restore = Callable[[str, int, int], tuple[str, int, int]]

_CUT = "// ---- A kernel, which is assembled alone.\n"
_FILES = "// ---- Its sources.\n"
_HEADER = re.compile(r"(?s).*?^\.address_size 64\n", re.MULTILINE)
_FILE = re.compile(r'\t\.(?:file\t(\d+) "(.*)"|section\t\.debug_\w+\s*\{\s*\})\n')
_LOC = re.compile(r"(\n\t\.loc\t)(\d+) (\d+) (\d+).*")
# The tables and functions of libdevice, and the formats of `printf`.
_PRIVATE = re.compile(r"\n\.(?:func(?:\s+\([^)]*\))?|(?:global|const)\b[^=;]*?)\s+([\w$]+)\s*[\[(;=]")


def joined(modules: Sequence[tuple[str, Restore]]) -> str:
    """Each keeps its own copy of what it takes from libdevice. Folders are left out of the names of files."""
    header, bodies, numbers = "", [], dict[str, int]()
    for count, (text, restore) in enumerate(modules):
        files, start = {key: PurePath(path).name for key, path in _FILE.findall(text)}, _HEADER.match(text)
        assert start is not None

        def placed(found: re.Match[str], files: dict[str, str] = files, restore: Restore = restore) -> str:
            file, line, column = restore(files[found[2]], int(found[3]), int(found[4]))
            return f"{found[1]}{numbers.setdefault(_spelt(file), len(numbers) + 1)} {line} {column}"

        header, body = start[0], _LOC.sub(placed, _FILE.sub("", text[start.end() :]))
        for symbol in dict.fromkeys(_PRIVATE.findall(body)):
            body = re.sub(rf"(?<![\w$]){re.escape(symbol)}(?=_param_\d|[^\w$])", f"{symbol}_{count}", body)
        bodies.append(_CUT + body)
    return "".join([header, *bodies, _FILES, *(f'\t.file\t{number} "{name}"\n' for name, number in numbers.items())])


@lru_cache
def _spelt(path: str) -> str:
    r"""A bundle must not depend on where its source lay, and ptxas copies these names into the cubin.

    >>> print(_spelt('/home/me/"é".texpr'))
    _\303\251_.texpr
    """
    name = re.sub(r'["\\]', "_", PurePath(path).name)  # ptxas cannot read their escapes.
    return "".join(chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in name.encode(errors="replace"))


def as_one_module(ptx: str) -> str:
    return ptx.replace(_CUT, "")


def modules_in(ptx: str) -> list[str]:
    code, mark, files = ptx.partition(_FILES)
    header, *bodies = code.split(_CUT)
    return [header + body + mark + files for body in bodies] or [ptx]
