"""The statements of a model, and the ways to store a value in one."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.arrangement import Arrangement, arranged, extents
from texpr_mlir.frontend.models.indices import MARKER, Index, atom_of, atoms_in, spell
from texpr_mlir.frontend.models.terms import Read, Tensor, Term
from texpr_mlir.frontend.models.values import Point, Value, is_identity, of_tensor


@dataclass(frozen=True)
class ModuleCall:
    key: str  # Tells two calls of one module apart.
    path: tuple[str, ...]
    kind: str
    is_primitive: bool  # Whether it is one of PyTorch's own layers, and has none inside it.


@dataclass(frozen=True)
class Statement:
    text: str
    writes: tuple[Tensor, ...]
    calls: tuple[ModuleCall, ...] = ()  # Those that it stands in, outermost first.


class Body:
    """`narrow` is the type that stands for `f32` in activations and matrices."""

    def __init__(self, narrow: DType):
        self.narrow = narrow
        self.statements: list[Statement] = []
        self.tensors: dict[int, Tensor] = {}
        self.label: tuple[str, ...] = ()  # Of the operator at hand.
        self.calls: tuple[ModuleCall, ...] = ()
        self._made: dict[Hashable, Tensor] = {}
        self._declared: set[Tensor] = set()

    def tensor(self, shape: Sequence[Poly], dtype: DType, label: tuple[str, ...] = ()) -> Tensor:
        tensor = Tensor(label or self.label, tuple(shape), dtype)
        self.tensors[tensor.number] = tensor
        return tensor

    def tensors_in(self, text: str) -> list[Tensor]:
        numbers = dict.fromkeys(map(int, re.findall(MARKER, text)))
        return [self.tensors[number] for number in numbers if number in self.tensors]

    def storage_type(self, dtype: DType, may_narrow: bool = True) -> DType:
        return self.narrow if dtype is DType.F32 and may_narrow else dtype

    def weight(self, data: Any, dtype: DType, label: tuple[str, ...]) -> Tensor:
        """Tied weights are stored once."""
        key = (data.data_ptr(), tuple(data.shape), data.stride(), data.dtype, dtype)
        if key not in self._made:
            self._made[key] = self.tensor(list(map(Poly, data.shape)), dtype, label)
            self._made[key].data = data
        return self._made[key]

    def add(self, text: str, *writes: Tensor) -> None:
        self.statements.append(Statement(text, writes, self.calls))
        self._declared.update(writes)

    def assign(self, target: Read, operator: str, term: Term, indices: Sequence[Index], *guards: Term) -> None:
        """A comprehension, with a range for each index that its reads might not give."""
        is_declared = target.tensor.is_mut or target.tensor in self._declared
        reads = [*term.reads, *terms.read(target.tensor, target.subscripts).reads[not is_declared :]]
        ranges = [f"{index} in 0:{spell(index.extent)}" for index in indices if not _is_evident(index, reads)]
        text = f"{target} {operator} {term.text}" + f" where {', '.join(ranges)}" * bool(ranges)
        guard = terms.all_of(guards)
        self.add(text if guard.number else f"if {guard.text} {{\n{text}\n}}", target.tensor)

    def define(self, tensor: Tensor, term: Term, axes: Sequence[Index]) -> None:
        text = term.text
        for read in term.reads:
            text = text.replace(str(read), str(read.tensor)) if is_identity(read, axes) else text
        if axes and term.reads and not re.search(r"\x02\(", text) and not any(str(axis) in text for axis in axes):
            self.add(f"let {tensor}{f': {tensor.dtype}' * (term.dtype is not tensor.dtype)} = {text}", tensor)
        else:
            self.assign(Read(tensor, tuple(axis.poly for axis in axes)), "=", terms.cast(term, tensor.dtype), axes)

    def whole(self, value: Value, dtype: DType | None = None) -> Tensor:
        """A tensor of just the value's shape: the one that it is, or a new one."""
        if value.constant is not None and dtype is not None:
            return self.weight(value.constant, dtype, value.label)
        if (tensor := value.whole()) is not None and dtype in (None, tensor.dtype):
            return tensor
        axes, term = value.sample()
        return self._shared(value, term, axes, dtype)

    def copy(self, value: Value, dtype: DType | None = None) -> Tensor:
        axes, term = value.sample()
        tensor = self.tensor(value.shape, dtype or self._type_for(value, term), value.label)
        self.define(tensor, term, axes)
        return tensor

    def _type_for(self, value: Value, term: Term) -> DType:
        return term.dtype if term.read else self.storage_type(value.dtype, value.may_narrow)

    def _shared(self, value: Value, term: Term, axes: Sequence[Index], dtype: DType | None) -> Tensor:
        """A tensor that is never written again, so that within a module one serves all who ask for the same."""
        text, dtype = term.text, dtype or self._type_for(value, term)
        for number, axis in enumerate(axes):
            text = text.replace(str(axis), f"#{number}")
        key = text, extents(axes), dtype, tuple(call for call in self.calls if not call.is_primitive)
        if key not in self._made or any(read.tensor.is_mut for read in term.reads):
            self._made[key] = self.tensor(extents(axes), dtype, value.label)
            self.define(self._made[key], term, axes)
        return self._made[key]

    def stored(self, value: Value, dtype: DType | None = None) -> Value:
        """The same value, as a read of a tensor."""
        if value.constant is not None:
            tensor = self.whole(value, dtype or self.storage_type(value.dtype, value.may_narrow))
            return replace(of_tensor(tensor, value.dtype, may_narrow=value.may_narrow), constant=value.constant)
        layout = arranged(value)
        term = layout.term
        if term.read and len(term.reads) == 1 and dtype in (None, term.dtype):
            return value
        axes = [axis for axis in layout.order if axis.extent == 1 or str(axis) in term.text]
        tensor = self._shared(value, term, axes, dtype)
        return replace(value, at=lambda point: terms.read(tensor, layout.subscripts(point, axes)))

    def plain(self, value: Value, dtype: DType | None = None) -> Value:
        """As a permutation of all of a tensor, so that a subscript outside the one is outside the other."""
        layout = arranged(value, range(value.rank))
        order = [layout.parts.index([axis]) for axis in layout.order]
        tensor = self.whole(value.permuted(order), dtype)
        seen = of_tensor(tensor, value.dtype, may_narrow=value.may_narrow)
        return seen.permuted([order.index(axis) for axis in range(value.rank)])

    def factor(self, value: Value) -> Value:
        """As a product's operand."""
        return self.stored(value, self.storage_type(value.dtype))

    def call(self, function: str, arguments: Sequence[object], shape: Sequence[Poly], dtype: DType) -> Tensor:
        result = self.tensor(shape, dtype)
        typed = f": {dtype}" * (dtype is not terms.widened(dtype))
        words = [spell(x) if isinstance(x, Poly) else str(x) for x in arguments]
        self.add(f"let {result}{typed} = {function}({', '.join(words)})", result)
        return result

    def by_rows(self, value: Value, axis: int, function: Callable[[Value], Sequence[Value]]) -> list[Value]:
        """Apply a function that works along the last dimension, to the value as it lies but for that axis."""
        value, axis = (value, value.axis(axis)) if value.rank else (value.reshaped([Poly(1)]), 0)
        layout = arranged(value, [axis])
        axes = [*(index for index in layout.order if index not in layout.parts[axis]), *layout.parts[axis]]

        def placed(result: Value) -> Value:
            shape = (*value.shape[:axis], result.shape[-1], *value.shape[axis + 1 :])
            return result.view(shape, lambda point: layout.subscripts(point, axes))

        return [placed(result) for result in function(as_it_lies(value, layout, axes))]

    def reduce(
        self,
        value: Value,
        dimensions: Sequence[int],
        operator: str,
        dtype: DType,
        *,
        is_product: bool = False,
        splits: bool = True,
    ) -> Value:
        """Without the reduced dimensions. `dtype` is that of the sums."""
        layout = arranged(value, () if splits else range(value.rank))
        kept = [own for axis, own in enumerate(layout.parts) if axis not in dimensions]
        in_order = [index for own in kept for index in own]
        axes = in_order if is_product else [index for index in layout.order if index in in_order]
        tensor = self.tensor(extents(axes), dtype)
        term = layout.term if operator.startswith("arg") else terms.cast(layout.term, dtype)
        self.assign(Read(tensor, tuple(axis.poly for axis in axes)), f"{operator}=!", term, layout.order)
        rest = replace(layout, parts=kept)

        def at(point: Point) -> Term:
            return terms.read(tensor, rest.subscripts(point, axes))

        shape = tuple(extent for axis, extent in enumerate(value.shape) if axis not in dimensions)
        return Value(shape, value.dtype, at, self.label, may_narrow=is_product)


def as_it_lies(value: Value, layout: Arrangement, axes: Sequence[Index]) -> Value:
    """The value with a dimension for each of the axes."""
    in_order = [index for own in layout.parts for index in own]
    return value.reshaped(extents(in_order)).permuted([in_order.index(axis) for axis in axes])


def _is_evident(index: Index, reads: Sequence[Read]) -> bool:
    uses = [
        atom_of(subscript) is index and extent == index.extent
        for read in reads
        for subscript, extent in zip(read.subscripts, read.tensor.shape, strict=True)
        if index in atoms_in(subscript)
    ]
    return bool(uses) and all(uses)
