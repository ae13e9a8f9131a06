"""The results of one function: which names stand for them, and how values reach them.

At an entry point they are the `out` arguments. In a call they are new tensors, or values handed straight back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, ops
from texpr_mlir.frontend.builder import arithmetic, control, elementwise, tensors
from texpr_mlir.frontend.builder.cuts import as_size
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.operators import ASSIGN
from texpr_mlir.frontend.builder.scalars import Scalar
from texpr_mlir.frontend.builder.shapes import make_same_shape
from texpr_mlir.frontend.builder.symbols import Source, sources_of
from texpr_mlir.frontend.builder.tensors import Storage, Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions, names
from texpr_mlir.frontend.translate.frame import AlreadyReported, Binding, Frame
from texpr_mlir.frontend.wording import counted, error


@dataclass
class _Slot:
    """`name` is what the body calls it, if anything. A `def` leaves the extents to the first assignment."""

    declared: tree.Parameter
    name: str
    extents: list[Poly] | None
    dtype: DType | None
    argument: ir.Value | None
    tensor: Tensor | None = None
    pattern: list[Poly | None] | None = None  # In place of the extents, if one is `?`.

    @property
    def subject(self) -> str:
        return f"the result `{self.declared.name}`" if self.declared.name else "the result"


def check_shape(f: Frame, extents: Sequence[Poly], name: str) -> None:
    """The shape of an entry point's argument must be known before the launch, and before tiles are chosen."""
    sources = {source for extent in extents for source in sources_of(extent)}
    if Source.TILE in sources:
        raise f.b.error(f"the shape of `{name}` cannot depend on a tile parameter")
    if sources - {Source.SIZE}:
        hint = "declare a scalar parameter that gives an extent as `size`, or fix it with `-D`"
        raise f.b.error(f"the shape of `{name}` depends on something other than sizes", help=hint)


def _pattern_of(f: Frame, dimensions: Sequence[tree.Node]) -> list[Poly | None]:
    parts = [[None] if isinstance(node, tree.Unknown) else expressions.shape(f, [node]) for node in dimensions]
    return [extent for part in parts for extent in part]


class Results:
    def __init__(self, f: Frame, function: tree.Function, arguments: Sequence[ir.Value] | None):
        self._f, self._function = f, function
        self._borrowed = {b.value.storage for b in f.scopes[0].values() if isinstance(b.value, Tensor)}
        self._returned: list[Value] | None = None
        self._slots: list[_Slot] = []
        for position, declared in enumerate(function.results):
            is_open = any(isinstance(node, tree.Unknown) for node in declared.dimensions or ())
            extents = None if declared.type is None or is_open else expressions.shape(f, declared.dimensions or ())
            dtype = names.element_type(f, declared.type) or (f.program.dtype if arguments and declared.type else None)
            self._slots.append(
                _Slot(declared, declared.name, extents, dtype, arguments[position] if arguments else None)
            )
            self._slots[-1].pattern = _pattern_of(f, declared.dimensions or ()) if is_open else None
        self._name_unnamed()
        found = f.survey
        self.flag = control.new_flag(f.b, "returned") if found.returns and not found.ends_in_only_return else None
        for slot in self._slots:
            if slot.extents is not None and (slot.name or slot.argument is not None or self.flag):
                with f.b.at(slot.declared.place):
                    self._create(slot, slot.extents)
        self._declare_returned_names()

    def _name_unnamed(self) -> None:
        found, function = self._f.survey, self._function
        unnamed = [slot for slot in self._slots if not slot.name]
        if not unnamed or any(statement.values for statement in found.returns):
            return
        if len(self._slots) > 1:
            raise error(unnamed[0].declared.place, "several results need names, or a `return` that gives them")
        if found.last_write is None:
            raise error(
                function.place, f"`{function.name}` never gives its result", help="assign to a tensor, or `return` one"
            )
        if found.last_write_is_nested:
            raise error(
                found.last_write.place,
                f"`{found.last_write.text}` would be the result, but is local to its block",
                "with no `return`, the result is what the last assignment writes",
                help="name the result in the header, as in `: (y: [N])`",
            )
        unnamed[0].name = found.last_write.text

    def _declare_returned_names(self) -> None:
        """In `return y`, a `y` that nothing declares has the result's shape."""
        f = self._f
        for statement in f.survey.returns:
            for slot, node in zip(self._slots, statement.values, strict=False):
                name = node.text if isinstance(node, tree.Name) else ""
                if name in f.survey.undeclared and not f.defines(name) and slot.extents is not None:
                    with f.b.at(slot.declared.place):
                        tensor = tensors.declare(f.b, name, slot.extents, None, key=f.key(node))
                        tensors.initialise(f.b, tensor)
                    f.bind(name, tensor, "a tensor")

    def _create(self, slot: _Slot, extents: Sequence[Poly]) -> Tensor:
        f, b = self._f, self._f.b
        name, key = slot.name or slot.declared.label, f.key(slot.declared)
        if slot.pattern is not None:
            if self._is_nested() or self.flag:
                raise b.error(f"{slot.subject} has a `?`, so it must be given once, in the function's own block")
            extents = [as_size(b, extent, name) for extent in extents]
            self._match_pattern(slot, extents)
        if slot.argument is None:
            slot.tensor = tensors.declare(b, name, extents, slot.dtype, key=key)
            tensors.initialise(b, slot.tensor)
        else:
            extents = [b.algebra.clamped(extent) for extent in extents]
            self._shape_argument(slot.argument, extents, slot.dtype or DType.F32, name)
            slot.tensor = tensors.whole(b, tensors.new_storage(b, slot.argument, slot.dtype, key), extents, name)
            if not b.verbatim:  # A schedule writes its own zeros.
                with b.among_fills() if slot.pattern is None else ir.InsertionPoint.current:
                    tensors.initialise(b, slot.tensor)
        if slot.name:
            f.scopes[0].setdefault(slot.name, Binding(slot.tensor, "a result"))
        return slot.tensor

    def _match_pattern(self, slot: _Slot, extents: Sequence[Poly]) -> None:
        if (pattern := slot.pattern) is None:
            return
        if len(extents) != len(pattern):
            has = f"{slot.subject} has {counted(len(pattern), 'dimension')}"
            raise self._f.b.error(f"{has}, but is given {len(extents)}")
        declared = [given if own is None else own for own, given in zip(pattern, extents, strict=True)]
        make_same_shape(self._f.b, extents, declared, ("the value", slot.subject))

    def _shape_argument(self, argument: ir.Value, extents: Sequence[Poly], dtype: DType, name: str) -> None:
        b = self._f.b
        check_shape(self._f, extents, name)
        argument.set_type(tensors.memref(b, extents, dtype, name))
        b.label_argument(argument, name)
        dimensions = [b.index(extent) for extent in extents]
        with b.among_sizes():
            build.shape(argument, dimensions)

    def awaits(self, name: str) -> bool:
        """Whether `name` is a result that its first assignment is still to declare."""
        return any(slot.name == name and slot.tensor is None for slot in self._slots)

    def declare(self, name: str, extents: Sequence[Poly]) -> Tensor:
        slot = next(slot for slot in self._slots if slot.name == name)
        if slot.argument is None and (self._is_nested() or self.flag):
            raise self._f.b.error(f"the result `{name}` must first be assigned in the function's own block")
        return replace(self._create(slot, extents), place=self._f.b.place)

    def _is_nested(self) -> bool:
        return len(self._f.scopes) > 2  # One for the header, and one for the function's own block.

    def redeclared(self, name: str, dtype: DType | None, level: ops.Level | None) -> Tensor | None:
        """The result that a `let` of this name in the function's own block stands for."""
        f = self._f
        tensor = next((slot.tensor for slot in self._slots if slot.name == name), None)
        if tensor is None or self._is_nested():
            return None
        is_first = name not in f.scopes[-1] and f.scopes[0][name].value is tensor
        return tensor if is_first and level is None and dtype in (None, tensor.dtype) else None

    def _namesake(self, slot: _Slot) -> Value | None:
        """In a function that can return early, a `let` with the result's name that is not the result."""
        binding = self._f.scopes[1].get(slot.name) if self.flag and slot.tensor else None
        value = binding.value if binding else None
        return value if isinstance(value, Scalar | Tensor) and not self._is_own(slot, value) else None

    def keep_namesakes(self) -> None:
        """At each way out, as they do not last to the end of the function."""
        b = self._f.b
        for slot in self._slots:
            if self.flag and (value := self._namesake(slot)) is not None:
                goes_on = arithmetic.logical(b, ops.Kind.NOT, tensors.read(b, self.flag))
                control.branch(b, goes_on, partial(self._store, slot, value))

    def give(self, node: tree.Return) -> None:
        f, b = self._f, self._f.b
        if not node.values:
            if not all(slot.name for slot in self._slots):
                raise b.error("this `return` needs a value")
            self.keep_namesakes()
            return
        values = calls.several(f, node.values)
        if len(values) != len(self._slots):
            hint = None if self._slots else "declare the result after the parameters, as in `: [N]`"
            has = f"`{self._function.name}` has {counted(len(self._slots), 'result')}"
            raise b.error(f"{has}, but this returns {len(values)}", help=hint)
        for slot, value in zip(self._slots, values, strict=True):
            if slot.extents is not None:
                subjects = elementwise.subject(value, "the value"), slot.subject
                make_same_shape(b, elementwise.extents_of(value) or slot.extents, slot.extents, subjects)
        if len(values) > 1 and any(slot.name for slot in self._slots):  # One may read what another replaces.
            values = [
                value if self._is_own(slot, value) else self._snapshot(value)
                for slot, value in zip(self._slots, values, strict=True)
            ]
        if self.flag is None:
            self._returned = values
            return
        for slot, value in zip(self._slots, values, strict=True):
            self._store(slot, value)

    def _snapshot(self, value: Value) -> Value:
        return elementwise.in_new_tensor(self._f.b, value, "returned") if elementwise.extents_of(value) else value

    def _is_own(self, slot: _Slot, value: Value) -> bool:
        return isinstance(value, Tensor) and value.is_whole and bool(slot.tensor and value.buffer == slot.tensor.buffer)

    def _store(self, slot: _Slot, value: Value) -> None:
        if not self._is_own(slot, value):
            target = slot.tensor or self._create(slot, slot.extents or elementwise.extents_of(value))
            elementwise.assign(self._f.b, replace(target, place=self._f.b.place), ASSIGN, value)

    def finish(self) -> list[Value]:
        """At the end of the function's own block, while its names are still in force."""
        values = self._returned or [self._by_name(slot) for slot in self._slots]
        taken: dict[Storage, _Slot] = {}
        given: list[Value] = []
        for slot, value in zip(self._slots, values, strict=True):
            with self._f.b.at(value.place if isinstance(value, Tensor) else slot.declared.place):
                given.append(self._deliver(slot, value, taken))
        for storage, slot in taken.items():
            if slot.argument is not None:
                storage.buffer.replace_all_uses_with(slot.argument)
                storage.buffer.owner.erase()
        return given

    def _by_name(self, slot: _Slot) -> Value:
        """A `let` with a type or level of its own, or a parameter, can have the name without being the result."""
        if slot.name and self._f.local(slot.name) is None:
            raise error(slot.declared.place, f"nothing is assigned to the result `{slot.name}`")
        is_kept = self._namesake(slot) is not None or any(statement.values for statement in self._f.survey.returns)
        if slot.name and not is_kept:
            return names.value_of(self._f, tree.Name(slot.declared.place, slot.name))
        if slot.tensor is None:
            raise AlreadyReported
        return slot.tensor

    def _deliver(self, slot: _Slot, value: Value, taken: dict[Storage, _Slot]) -> Value:
        b = self._f.b
        if slot.argument is None and slot.extents == []:
            scalar = elementwise.as_scalar(b, value, slot.subject)
            return arithmetic.settled(b, scalar) if slot.dtype is None else arithmetic.stored(b, scalar, slot.dtype)
        if isinstance(value, Tensor) and not self._is_own(slot, value) and self._can_become(slot, value, taken):
            taken[value.storage] = slot
            self._match_pattern(slot, value.extents)
            if slot.argument is not None and slot.extents is None:
                self._shape_argument(slot.argument, value.extents, value.dtype, slot.declared.label)
            return replace(value, is_temporary=True)
        self._store(slot, value)
        assert slot.tensor is not None
        return replace(slot.tensor, is_temporary=True)

    def _can_become(self, slot: _Slot, tensor: Tensor, taken: dict[Storage, _Slot]) -> bool:
        """Whether a tensor that the function made can be the result itself, with no copy."""
        let = ops.defining_op(tensor.buffer)
        if not isinstance(let, ops.LetOp) or let.level is not None or not tensor.is_whole or slot.name:
            return False
        is_free = tensor.storage not in self._borrowed and tensor.storage not in taken
        is_in_scope = let.operation.block == ir.InsertionPoint.current.block
        fits = slot.dtype in (None, tensor.dtype) and slot.extents in (None, list(tensor.extents))
        return is_free and is_in_scope and fits
