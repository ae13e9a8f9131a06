"""Numbers that remember how they follow from the sizes of tiles, so that `texpr eject` can print those by name.

They are only made for that, and only the printer heeds them.

>>> rows = Spelled(128, "{Trow}")
>>> folded(Kind.SUB, folded(Kind.CDIV, 4096, rows, 32), 1, 31).text
'cdiv(4096, {Trow}) - 1'
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mlir import ir

from texpr_mlir.dialect.describe import INFIX
from texpr_mlir.dialect.ops import Kind, Subscript, ViewOp, literal_of
from texpr_mlir.dialect.types import Index

_ATOM = 12
_is_on: ContextVar[bool] = ContextVar("spelling", default=False)


class Spelled(int):
    text: str  # With each name in braces.
    precedence: int

    def __new__(cls, value: int, text: str, precedence: int = _ATOM) -> "Spelled":
        number = super().__new__(cls, value)
        number.text, number.precedence = text, precedence
        return number


@contextmanager
def naming_tiles() -> Iterator[None]:
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


def named(op: ir.OpView | None, name: str, value: int) -> int:
    """A number that is to be a constant of the kernel `op`."""
    if not _is_on.get():
        return value
    if op is not None:
        _append(op, "constants", f"{name} {value}")
    return Spelled(value, f"{{{name}}}")


def constants_of(op: ir.OpView) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _strings(op, "constants"))}


def assume_multiple(op: ir.OpView, number: int, factor: int) -> None:
    """Say what a kernel needs of its constants, where no check of its bounds would notice."""
    if isinstance(remainder := folded(Kind.REM, number, factor, 0), Spelled):
        _append(op, "assumptions", f"{remainder.text} == 0")


def assume_unchanged(op: ir.OpView, constant: ir.OpView) -> None:
    """Likewise, for a literal that other code has taken as it is now."""
    number = literal_of(constant.results[0])
    if isinstance(number, int) and isinstance(own := recalled(constant, [number])[0], Spelled):
        _append(op, "assumptions", f"{own.text} == {number}")


def assumptions_of(op: ir.OpView) -> list[str]:
    return _strings(op, "assumptions")


def folded(kind: Kind, a: int, b: int, value: int) -> Any:
    if not isinstance(a, Spelled) and not isinstance(b, Spelled):
        return value
    symbol, own = INFIX.get(kind, (None, 0))
    left, right = (
        str(x) if not isinstance(x, Spelled) else x.text if x.precedence >= least else f"({x.text})"
        for x, least in ((a, own), (b, own + 1))
    )
    return (
        Spelled(value, f"{kind}({left}, {right})")
        if symbol is None
        else Spelled(value, f"{left} {symbol} {right}", own)
    )


def keep(op: ir.OpView, numbers: Sequence[object]) -> None:
    """Note how the literals that an op was built from are spelt."""
    if any(isinstance(number, Spelled) for number in numbers):
        texts = [f"{x.precedence} {x.text}" if isinstance(x, Spelled) else "" for x in numbers]
        op.attributes["spelled"] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, texts)))


def recalled(op: ir.OpView, numbers: Sequence[Any]) -> list[Any]:
    """The inverse of `keep`."""
    texts = [text.partition(" ") for text in _strings(op, "spelled")] or [("", "", "")] * len(numbers)
    return [Spelled(x, text, int(rank)) if text else x for x, (rank, _, text) in zip(numbers, texts, strict=True)]


def subscripts_of(view: ViewOp) -> list[Subscript]:
    plain = view.subscripts
    numbers = recalled(view, [*(s.start for s in plain), *(s.extent for s in plain)])
    return [Subscript(numbers[axis], numbers[len(plain) + axis], s.edge) for axis, s in enumerate(plain)]


def call(value: Index, name: str) -> Index:
    """Suggest a name for a value."""
    if _is_on.get() and isinstance(value, ir.OpResult):
        value.owner.location = ir.Location.name(name, value.owner.location)
    return value


def _strings(op: ir.OpView, key: str) -> list[str]:
    return [text.value for text in op.attributes[key]] if key in op.attributes else []


def _append(op: ir.OpView, key: str, text: str) -> None:
    op.attributes[key] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, dict.fromkeys([*_strings(op, key), text]))))
