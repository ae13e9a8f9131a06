"""The values that Python code holds while it builds a function, and their types."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.places import here, misuse, names_given_here
from texpr_mlir.frontend.python.trace import Term, active, current, use
from texpr_mlir.frontend.syntax import tree


def _binary(symbol: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: operate(symbol, self, other)


def _reflected(symbol: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: operate(symbol, other, self)


def _in_place(symbol: str) -> Callable[[Value, Operand], Value]:
    def update(self: Value, other: Operand) -> Value:
        if not is_array(self):
            if self._term.held_by:
                self._term.held_by.is_updated = True
            result = operate(symbol, self, other)
            result._term.is_boxed = self._term.is_outdated = self._term.is_boxed
            return result
        target = terms.view(self._term, [])
        current("an update").write(target, terms.operate(symbol, target, term_of(other)))
        return self

    return update


class Value:
    """A scalar, a size, an array or a view of one, in a function that is being built. It behaves as NumPy's do."""

    __slots__ = ("_term",)
    __array_ufunc__ = None  # So that `np.float32(2) * value` comes here.
    __hash__ = object.__hash__

    def __init__(self, term: Term):
        self._term = term

    def __repr__(self) -> str:
        return f"<Value {tree.spell(self._term.node)}>"

    @property
    def shape(self) -> tuple[Any, ...]:
        """An `int` for each extent that is fixed, and a `Value` for each of the others."""
        return tuple(extent if isinstance(extent, int) else Value(extent) for extent in self._term.shape)

    @property
    def ndim(self) -> int:
        return len(self._term.shape)

    @property
    def dtype(self) -> ElementType:
        return ElementType(self._term.dtype or self._term)

    def astype(self, dtype: Any) -> Value:
        return Value(terms.converted(self._term, element_type(dtype)._node()))

    def copy(self) -> Value:
        return Value(terms.declare(next(iter(names_given_here()), "copy"), self._term))

    def __getitem__(self, key: Any) -> Value:
        selected = terms.view(self._term, subscripts := _subscripts(key))
        return Value(selected if selected.shape or None in subscripts else terms.read(selected))

    def __setitem__(self, key: Any, value: Operand) -> None:
        current("an assignment").write(terms.view(self._term, _subscripts(key)), term_of(value))

    __add__, __radd__, __iadd__ = _binary("+"), _reflected("+"), _in_place("+")
    __sub__, __rsub__, __isub__ = _binary("-"), _reflected("-"), _in_place("-")
    __mul__, __rmul__, __imul__ = _binary("*"), _reflected("*"), _in_place("*")
    __truediv__, __rtruediv__, __itruediv__ = _binary("/"), _reflected("/"), _in_place("/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("//"), _reflected("//"), _in_place("//")
    __mod__, __rmod__, __imod__ = _binary("%"), _reflected("%"), _in_place("%")
    __pow__, __rpow__, __ipow__ = _binary("**"), _reflected("**"), _in_place("**")
    __lshift__, __rlshift__, __ilshift__ = _binary("<<"), _reflected("<<"), _in_place("<<")
    __rshift__, __rrshift__, __irshift__ = _binary(">>"), _reflected(">>"), _in_place(">>")
    __and__, __rand__, __iand__ = _binary("&"), _reflected("&"), _in_place("&")
    __or__, __ror__, __ior__ = _binary("|"), _reflected("|"), _in_place("|")
    __xor__, __rxor__, __ixor__ = _binary("^"), _reflected("^"), _in_place("^")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return operate("==", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return operate("!=", self, other)

    def __neg__(self) -> Value:
        return operate("-", self)

    def __pos__(self) -> Value:
        return operate("+", self)

    def __invert__(self) -> Value:
        return operate("~", self)

    def __abs__(self) -> Value:
        return operate("abs", self)

    def __matmul__(self, other: Value) -> Value:
        from texpr_mlir.frontend.python.comprehensions import matrix_product  # It is built on this module.

        return matrix_product(self, Value(term_of(other)))

    def __imatmul__(self, other: Value) -> Value:
        self[...] = self @ other
        return self

    def __bool__(self) -> NoReturn:
        hint = "use `texpr.when`, `texpr.where`, `&` and `|`, or move this code into a `@texpr.script`"
        raise misuse("Python cannot branch on a value that is known only when the program runs", help=hint)

    def __index__(self) -> NoReturn:
        hint = "loop with `texpr.seq` or `texpr.par`, and compute with functions such as `texpr.sqrt`"
        raise misuse("Python needs a number here, but this is known only when the program runs", help=hint)

    def __iter__(self) -> NoReturn:
        raise misuse("Python cannot iterate over or unpack this value", help="loop over its indices")


Operand = Value | int | float


def is_array(value: object) -> bool:
    return isinstance(value, Value) and value._term.is_array


def term_of(operand: object) -> Term:
    term = operand._term if isinstance(operand, Value) else terms.number(operand)
    if term is None:
        hint = "pass it as a parameter" if hasattr(operand, "shape") else None
        raise misuse(f"expected a number or a value of the function, not `{type(operand).__name__}`", help=hint)
    return term


def operate(symbol: str, *operands: object) -> Value:
    return Value(terms.operate(symbol, *map(term_of, operands)))


def index_of(index: Any, what: str) -> terms.Index:
    if isinstance(index, Value):
        return index._term
    if isinstance(index, bool) or not hasattr(index, "__index__") or getattr(index, "ndim", 0) > 0:
        raise misuse(f"{what} must be an integer, not `{type(index).__name__}`")
    return operator.index(index)


def _subscripts(key: Any) -> list[terms.Subscript | None]:
    def subscript(item: Any) -> terms.Subscript | None:
        if not isinstance(item, slice):
            return None if item is Ellipsis else index_of(item, "an index")
        if item.step is not None and not (isinstance(item.step, int) and item.step == 1):
            raise misuse("a slice cannot have a step", help="use a loop, or `texpr.comprehension`")
        lower, upper = (None if bound is None else index_of(bound, "a bound") for bound in (item.start, item.stop))
        return lower, upper

    return [subscript(item) for item in (key if isinstance(key, tuple) else (key,))]


class ElementType:
    """`f32(x)` converts, and `f32[M, N]` is the type of an array. NumPy takes it wherever it takes a dtype."""

    __slots__ = ("_of",)

    def __init__(self, of: DType | Term):
        self._of = of  # The type itself, or a value that has it.

    def __repr__(self) -> str:
        return str(self._of) if isinstance(self._of, DType) else f"{tree.spell(self._of.node)}.dtype"

    def __hash__(self) -> int:
        return hash(self._of)

    def __eq__(self, other: object) -> bool:
        found = _as_element_type(other)
        return found is not None and found._known() is self._known()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Value) or active():
            return Value(terms.converted(term_of(value), self._node()))
        import numpy as np

        return np.asarray(value).astype(self.dtype)[()]

    def __getitem__(self, shape: Any) -> ArrayType:
        return ArrayType.of(self._known(), shape)

    def __iter__(self) -> NoReturn:
        raise TypeError("a type is not iterable")  # Python would otherwise subscript it for ever.

    @property
    def dtype(self) -> Any:
        import ml_dtypes  # noqa: F401  # It gives NumPy the narrow floats.
        import numpy as np

        return np.dtype(self._known().numpy_name)

    def _known(self) -> DType:
        if not isinstance(self._of, DType):
            raise misuse("the type of this value is not known until the whole function has been read")
        return self._of

    def _node(self) -> tree.Name:
        if isinstance(self._of, DType):
            return tree.Name(here(), self._of)
        return tree.TypeOf(here(), repr(self), use(self._of).node_here())


def _as_element_type(dtype: Any) -> ElementType | None:
    if isinstance(dtype, ElementType):
        return dtype
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", None) or getattr(dtype, "name", None)
    known = {**terms.DTYPES_BY_NUMPY_NAME, **{own.value: own for own in DType}, "int": DType.I64, "float": DType.F64}
    return ElementType(known[name]) if isinstance(name, str) and name in known else None


def element_type(dtype: Any) -> ElementType:
    """Also takes the types of NumPy and of Python, and names."""
    if (found := _as_element_type(dtype)) is None:
        raise misuse(f"`{dtype!r}` is not an element type", help="write one such as `texpr.f32`")
    return found


@dataclass(frozen=True)
class ArrayType:
    """With no `dtype`, the elements have the type that the build gives."""

    dtype: DType | None
    shape: tuple[terms.Index, ...]
    strides: tuple[terms.Index, ...] | None = None

    def strided(self, *strides: Any) -> ArrayType:
        """For a parameter, which is then passed as the dense array that holds it."""
        return ArrayType(self.dtype, self.shape, ArrayType.of(None, strides).shape)

    @staticmethod
    def of(dtype: DType | None, shape: Any) -> ArrayType:
        extents = tuple(index_of(extent, "an extent") for extent in (shape if isinstance(shape, tuple) else (shape,)))
        if any(isinstance(extent, Term) and extent.block for extent in extents):
            raise misuse("the shape in a type can use only integers and `texpr.size`s")
        return ArrayType(dtype, extents)


class _Untyped:
    """`tensor[M, N]` is an array of `f32`, or of the type that `--dtype` gives."""

    def __getitem__(self, shape: Any) -> ArrayType:
        return ArrayType.of(None, shape)


tensor = _Untyped()
