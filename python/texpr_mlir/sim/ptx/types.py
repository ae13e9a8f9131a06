"""PTX's fundamental types, as NumPy holds them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np

from texpr_mlir.sim.faults import Fault

Array = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True)
class Type:
    """`element` is set for a packed pair, such as `f16x2`, whose `dtype` is that of its bits."""

    name: str
    dtype: np.dtype[Any]
    element: "Type | None" = None

    @property
    def size_bytes(self) -> int:
        return self.dtype.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def is_signed(self) -> bool:
        return self.name[0] == "s"

    @property
    def is_float(self) -> bool:
        return self.name in FLOATS


def _all_types() -> dict[str, Type]:
    scalars = {"pred": "bool", "f16": "f2", "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8", "tf32": "f4"}
    scalars |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
    scalars |= {f"{p}{8 * size}": f"{kind}{size}" for p, kind in ("bu", "uu", "si") for size in (1, 2, 4, 8)}
    types = {name: Type(name, np.dtype(dtype)) for name, dtype in scalars.items()}
    for name in ("f16", "bf16", "e4m3", "e5m2", "s16", "u16"):
        types[f"{name}x2"] = Type(f"{name}x2", np.dtype(f"u{2 * types[name].size_bytes}"), types[name])
    return types


TYPES = _all_types()
FLOATS = frozenset({"f16", "bf16", "f32", "f64", "f16x2", "bf16x2"})
INTEGERS = frozenset(f"{sign}{bits}" for sign in "su" for bits in (16, 32, 64))
BITS = frozenset({"b16", "b32", "b64"})
PRED, U16, U32, S32, U64, F32 = (TYPES[name] for name in ("pred", "u16", "u32", "s32", "u64", "f32"))
UNSIGNED = {size: TYPES[f"u{8 * size}"] for size in (1, 2, 4, 8)}


def parse_integer(text: str) -> int:
    """
    >>> parse_integer("-0x10"), parse_integer("017"), parse_integer("5U")
    (-16, 15, 5)
    """
    digits = text.removesuffix("U")
    try:
        return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0)
    except ValueError:
        raise Fault(f"`{text}` is not an integer") from None


@lru_cache(maxsize=4096)
def literal(text: str, type_name: str) -> Array:
    """A constant, as an array of one element.

    >>> literal("0f3FC00000", "f32"), literal("-1", "u16")
    (array([1.5], dtype=float32), array([65535], dtype=uint16))
    """
    type = TYPES[type_name]
    if text[:2].lower() in ("0f", "0d"):
        size_bytes = 4 if text[1] in "fF" else 8
        value = np.array([int(text[2:], 16)], f"u{size_bytes}").view(f"f{size_bytes}")
        return value.view(type.dtype) if size_bytes == type.size_bytes else value.astype(type.dtype)
    if type.name in ("f32", "f64") and re.fullmatch(r"[-\d.eE+]+", text):
        return np.array([float(text)], type.dtype)
    if type is PRED:
        return np.array([parse_integer(text) != 0])
    return np.array([parse_integer(text) % 2**type.bits], UNSIGNED[type.size_bytes].dtype).view(type.dtype)
