"""What a rule is given besides its operator's arguments, in which a tensor is a `Value` and a size a `Poly`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.body import Body
from texpr_mlir.frontend.models.sizes import Sizes, dtype_of
from texpr_mlir.frontend.models.terms import Term
from texpr_mlir.frontend.models.values import Point, Value

RULES: dict[str, Callable[..., Any]] = {}
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def rule(names: str) -> Callable[[_Rule], _Rule]:
    """A name with no overload stands for all of them."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@dataclass(frozen=True)
class Site:
    body: Body
    sizes: Sizes
    node: Any
    may_overwrite: bool  # Whether the first argument is a `mut` tensor that nothing else reads.

    def example(self, result: int = 0) -> Any:
        example = self.node.meta["val"]
        return example[result] if isinstance(example, tuple | list) else example

    def shape_of(self, result: int) -> tuple[Poly, ...]:
        return self.sizes.shape(self.example(result))

    @property
    def shape(self) -> tuple[Poly, ...]:
        return self.shape_of(0)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.example().dtype)

    def mapped(
        self, function: Callable[..., Term], *operands: Any, shape: Sequence[Poly] = (), dtype: DType | None = None
    ) -> Value:
        """`function` of the terms of operands, which are broadcast to `shape`, or else to the result's."""
        shape, dtype = tuple(shape or self.shape), dtype or self.dtype
        values = [x.broadcast(shape) if isinstance(x, Value) else x for x in operands]

        def at(point: Point) -> Term:
            term = function(*(x.at(point) if isinstance(x, Value) else x for x in values))
            return term if dtype.is_float else terms.cast(term, dtype)

        return Value(shape, dtype, at, self.body.label, any(x.may_narrow for x in operands if isinstance(x, Value)))


def operand(given: Any, dtype: DType) -> Term:
    """A term, a size or a number, ready for arithmetic in a type."""
    wanted = dtype if dtype is DType.BOOL else terms.widened(dtype)
    if isinstance(given, bool | int | float):
        return terms.literal(given, wanted)
    term = terms.of_index(given) if isinstance(given, Poly) else given
    return term if terms.widened(term.dtype) is wanted else terms.cast(term, wanted)
