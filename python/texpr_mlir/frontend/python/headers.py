"""An entry point's parameters and results, and its module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Place
from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.places import here, misuse, sources_of
from texpr_mlir.frontend.python.sizes import size, substituted
from texpr_mlir.frontend.python.trace import NUMPYS, PYTHONS, Memory, Term, Trace, use
from texpr_mlir.frontend.python.values import ArrayType, ElementType, Value, index_of, term_of
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.syntax.imports import File
from texpr_mlir.frontend.wording import counted

if TYPE_CHECKING:
    from mlir import ir

_SCALARS: tuple[tuple[type, DType | None], ...] = ((float, None), (int, DType.I64), (bool, DType.BOOL))


def is_type(type_: object) -> bool:
    return isinstance(type_, ArrayType | ElementType) or type_ is size or any(type_ is own for own, _ in _SCALARS)


def _parts(type_: object, subject: str) -> tuple[DType | None, tuple[terms.Index, ...] | None]:
    """The element type, unless the build gives it, and the shape, unless it is a scalar."""
    if isinstance(type_, ArrayType):
        return type_.dtype, type_.shape
    if isinstance(type_, ElementType):
        return type_._known(), None
    for own, dtype in (*_SCALARS, (size, DType.I64)):
        if type_ is own:
            return dtype, None
    hint = "write one such as `texpr.f32[M, N]`, `texpr.f32` or `texpr.size`"
    raise misuse(f"{subject} needs a type, but has `{type_!r}`", help=hint)


def _type_node(dtype: str | None, shape: Sequence[terms.Index] | None) -> tree.Type | None:
    if dtype is None and shape is None:
        return None
    element = None if dtype is None else tree.Name(here(), dtype)
    return tree.Type(here(), element, None if shape is None else tuple(map(terms.index_node, shape)))


def type_node_of(type_: object, subject: str) -> tree.Type | None:
    return _type_node(*_parts(type_, subject))


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
        raise misuse(f"the name of {what} must be an ASCII identifier, not {name!r}")


def _layout_of(type_: object) -> tuple[tuple[tree.Mark, ...], tuple[terms.Index, ...]]:
    """A parameter's braces, and the strides in them."""
    strides = type_.strides if isinstance(type_, ArrayType) else None
    if strides is None:
        return (), ()
    return (tree.Mark(here(), "layout", (tree.Call(here(), "strided", tuple(map(_stride_node, strides))),)),), strides


def _stride_node(stride: terms.Index) -> tree.Node:
    """A product is one flat chain, as the parser makes it."""
    node = stride.node if isinstance(stride, Term) else tree.Number(here(), stride)
    while isinstance(node, tree.Chain) and isinstance(first := node.operands[0], tree.Chain):
        if {operator for operator, _ in (*first.operators, *node.operators)} != {"*"}:
            break
        node = tree.Chain(node.place, (*first.operands, *node.operands[1:]), (*first.operators, *node.operators))
    return node


class Header:
    """Call `parameter` for each, record the body in `trace`, and lastly call `items`."""

    def __init__(self, name: str, dtype: DType | None = None):
        _check_name(name, "a function")
        self.trace = Trace(name)
        self._name, self._place, self._dtype = name, here(), dtype
        self._parameters: list[tuple[tree.Parameter, Memory | None]] = []
        self._results: list[tree.Parameter] | None = None

    def parameter(self, name: str, type_: object, fixed: Mapping[str, int] | None = None) -> Value:
        """`fixed` are the sizes that the value's shape is to show as integers."""
        trace = self.trace
        _check_name(name, "a parameter")
        dtype, shape = _parts(type_, f"the parameter `{name}`")
        trace.sizes.update(*(extent.sizes for extent in shape or () if isinstance(extent, Term)))
        layout, strides = _layout_of(type_)
        trace.sizes.update(*(stride.sizes for stride in strides if isinstance(stride, Term)))
        trace.sizes.update([name] if type_ is size else [])
        trace.names |= {name, *trace.sizes}
        trace.parameter_names.add(name)
        shown = [
            index_of(substituted(Value(e), fixed or {}), "an extent") if isinstance(e, Term) else e for e in shape or ()
        ]
        term = trace.name(name, shown, has_memory=shape is not None)
        term.dtype = dtype or self._dtype
        if shape is None:  # Plain Python takes either for a `t.i32`.
            term.makers = PYTHONS | NUMPYS if isinstance(type_, ElementType) else PYTHONS
        declared = _type_node("size" if type_ is size else dtype, shape)
        self._parameters.append((tree.Parameter(here(), name, declared, marks=layout), term.memory))
        return Value(term)

    def give(self, values: Sequence[object], types: Sequence[object] | None) -> None:
        """Add a `return`. With no `types`, the results take their shapes and types from the values."""
        if types is not None and len(types) != len(values):
            raise misuse(f"`{self._name}` has {counted(len(types), 'result')}, but this returns {len(values)}")
        nodes = tuple(use(term_of(value)).node_here() for value in values)
        if self._results is None:
            declared = [type_node_of(type_, "a result") for type_ in types] if types else [None] * len(nodes)
            pairs = zip(declared, self._labels(nodes), strict=True)
            self._results = [tree.Parameter(here(), "", type_, label=label) for type_, label in pairs]
        elif len(self._results) != len(values):
            raise misuse(
                f"this returns {counted(len(values), 'value')}, but an earlier one returns {len(self._results)}"
            )
        self.trace.add(tree.Return(here(), nodes))

    def _labels(self, nodes: Sequence[tree.Node]) -> list[str]:
        """One result is `out`. Several have the names of their arrays, or are numbered."""
        taken, labels = self.trace.parameter_names | self.trace.sizes, []
        for position, node in enumerate(nodes):
            own = node.text if isinstance(node, tree.Name) and node.text.isascii() else "out"
            label = "out" if len(nodes) == 1 else f"out{position}" if own in {"out", *taken} else own
            while label in taken:
                label += "_"
            taken.add(label)
            labels.append(label)
        return labels

    def items(self) -> list[tree.Item]:
        parameters = tuple(
            replace(declared, is_mut=bool(memory and memory.written_at)) for declared, memory in self._parameters
        )
        body, results = self.trace.finished(self._place), tuple(self._results or ())
        entry = tree.Function(self._place, self._name, parameters, results, body, True, False, marks=self.trace.marks)
        return [entry, *self.trace.helpers]


def translated(
    items: Sequence[tree.Item], start: Place, fn: str | None, defines: Mapping[str, Any] | None, dtype: DType | None
) -> ir.Module:
    from texpr_mlir.frontend.modules import module_of

    try:
        return module_of(File(items), start, fn, defines, dtype)
    except CompileError as failure:
        raise CompileError(failure.diagnostics, sources_of(failure.diagnostics)) from None
