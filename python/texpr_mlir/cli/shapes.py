"""The sizes that `--shapes` gives, in words or in tables."""

import csv
import re
from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from pathlib import Path

from texpr_mlir.cli.flags import UsageError, parse_size
from texpr_mlir.cli.programs import by_name
from texpr_mlir.files.manifest import Signature
from texpr_mlir.tuning.records import Sizes

_DELIMITERS = ",;\t|"
# A spreadsheet may write 1024 as 1024.0 or 1 024. It is not clear what 1.024 or 1,000 means, so those are errors.
_WHOLE = re.compile(r"\+?(\d+|\d{1,3}(?:[\s'_]\d{3})+)(?:[.,]00?)?")


def read_shapes(items: Sequence[str], signature: Signature) -> list[Sizes]:
    shapes: list[Sizes] = []
    for item in items or [""]:
        is_table = item.lower().endswith(".csv") or (item != "" and "=" not in item)
        for sizes in _table(Path(item), signature) if is_table else [_words(item, signature)]:
            shapes += [] if sizes in shapes else [sizes]
    return shapes


def _words(item: str, signature: Signature) -> Sizes:
    sizes = by_name("--shapes", [_size("--shapes", text.strip()) for text in item.split(",") if item])
    if sizes.keys() != set(signature.sizes):
        example = ",".join(f"{name}=1024" for name in signature.sizes)
        hint = f"write, for example, --shapes {example}" if example else "leave --shapes out"
        raise UsageError(f"each shape must give just the dynamic sizes\nnote: {signature}\nhelp: {hint}")
    return {name: sizes[name] for name in signature.sizes}


def _size(place: str, text: str) -> tuple[str, int]:
    try:
        return parse_size(text)
    except ArgumentTypeError as error:
        raise UsageError(f"{place}: {error}") from None


def _table(path: Path, signature: Signature) -> list[Sizes]:
    """The header is the first row that names every size."""
    text = path.read_text(
        encoding="utf-8-sig", errors="replace"
    )  # Only ASCII matters, whatever the other columns hold.
    if "\0" in text:
        raise UsageError(f"{path} is not text in UTF-8\nhelp: save it as CSV in UTF-8")
    missing = list(signature.sizes)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for line, header in rows:
            columns = {name: _columns(name, header, signature) for name in signature.sizes}
            missing = min(missing, [name for name, found in columns.items() if not found], key=len)
            if missing:
                continue
            if twice := next((name for name, found in columns.items() if len(found) > 1), None):
                raise UsageError(f"{path}:{line}: several columns are called `{twice}`")
            shapes = [_shape(f"{path}:{at}", row, header, columns) for at, row in rows if row != header]
            if not shapes:
                raise UsageError(f"{path} has no row below its header")
            return shapes
    hint = f"give it a header such as {','.join(signature.sizes)}" if missing else "leave --shapes out"
    problem = f"has no column called `{missing[0]}`" if missing else "is empty"
    raise UsageError(f"{path} {problem}\nnote: {signature}\nhelp: {hint}")


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """With their lines. Blank rows and comments are left out."""
    reader = csv.reader(text.splitlines(keepends=True), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("# "):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{path}:{reader.line_num}: {error}") from None


def _columns(name: str, header: Sequence[str], signature: Signature) -> list[int]:
    """A heading in the other case will do, unless it is the name of another size."""
    exact = [at for at, cell in enumerate(header) if cell == name]
    return exact or [
        at for at, cell in enumerate(header) if cell.lower() == name.lower() and cell not in signature.sizes
    ]


def _shape(place: str, row: Sequence[str], header: Sequence[str], columns: dict[str, list[int]]) -> Sizes:
    if any(row[len(header) :]):  # As when 1,024 has no quotes, and moves the cells after it.
        raise UsageError(f"{place}: this row has {len(row)} cells, but the header has {len(header)}")
    sizes = {}
    for name, (at,) in columns.items():
        if at >= len(row) or not row[at]:
            raise UsageError(f"{place}: this row has no value for `{name}`")
        whole = _WHOLE.fullmatch(row[at])
        digits = re.sub(r"\D", "", whole[1]) if whole else row[at]
        sizes[name] = _size(f"{place}: for `{name}`", f"{name}={digits}")[1]
    return sizes
