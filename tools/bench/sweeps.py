"""Read a CSV file of problem sizes as rows. Its header says which public benchmark it is from."""

import csv
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from tools.bench.contractions import convolution, einsum
from tools.bench.row import Row

Record = Mapping[str, str]


def _gemm(name: str, group: str, record: Record) -> Row:
    """DeepBench follows BLAS, so its matrices are column-major."""
    spec = f"{'kn' if int(record['b_t']) else 'nk'},{'mk' if int(record['a_t']) else 'km'}->nm"
    row = einsum(name, group, spec, {index: int(record[index]) for index in "mnk"}, 0.90)
    return replace(row, peer=lambda x, y: (x.T if spec[0] == "k" else x) @ (y.T if spec[3] == "m" else y))


def _convolution(name: str, group: str, record: Record) -> Row:
    sizes = {size: int(record[column]) for size, column in zip("BHWCF", "nhwck", strict=True)}
    taps, pads, strides = ((int(record[f"{key}_h"]), int(record[f"{key}_w"])) for key in ("filter", "pad", "stride"))
    return convolution(name, group, sizes, 0.75, taps=taps, pads=pads, strides=strides)


def _contraction(name: str, group: str, record: Record) -> Row:
    """TCCG lists the fastest index first."""
    extents = {index: int(extent) for index, extent in (item.split("=") for item in record["extents"].split())}
    return einsum(name, group, "{},{}->{}".format(*(record[key][::-1] for key in "abc")), extents, 1.5)


_READERS: dict[str, Callable[[str, str, Record], Row]] = {
    "a_t": _gemm,
    "filter_w": _convolution,
    "extents": _contraction,
}


def read_sweep(path: Path) -> list[Row]:
    """The group is the file's stem, and a row's name has its line. Raises ValueError or OSError."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        records = csv.DictReader(file)
        read = next((reader for column, reader in _READERS.items() if column in (records.fieldnames or ())), None)
        if read is None:
            raise ValueError(f"{path}: the header has none of the columns {', '.join(_READERS)}")
        try:
            return [read(f"{path.stem}-{records.line_num}", path.stem, record) for record in records]
        except (KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError, csv.Error) as error:
            raise ValueError(f"{path}:{records.line_num}: this is not a row of that benchmark: {error!r}") from None
