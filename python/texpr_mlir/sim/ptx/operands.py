"""Operands whose names have been looked up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Register:
    number: int
    name: str
    size_bytes: int
    negated: bool = False


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True)
class Special:
    """A read-only register such as `%tid.x`."""

    name: str


@dataclass(frozen=True)
class Symbol:
    """The address of a variable: `offset_bytes` from where `name` lies once the kernel is launched."""

    name: str
    offset_bytes: int = 0


@dataclass(frozen=True)
class Sink:
    """`_`: a result that is thrown away."""


@dataclass(frozen=True)
class Vector:
    """`{a, b}`, and also the two results of `a|b`."""

    elements: tuple["Operand", ...]


@dataclass(frozen=True)
class Address:
    """`[base+offset]`, or `[map, {coordinates}]`."""

    base: "Operand"
    offset_bytes: int
    coordinates: tuple["Operand", ...] = ()


Operand = Register | Literal | Special | Symbol | Sink | Vector | Address


def registers_in(operand: Operand | None) -> list[Register]:
    if isinstance(operand, Vector):
        return [element for element in operand.elements if isinstance(element, Register)]
    if isinstance(operand, Address):
        return [part for part in (operand.base, *operand.coordinates) if isinstance(part, Register)]
    return [operand] if isinstance(operand, Register) else []
