"""Copy a launch into a function of its own, which depends on nothing around it.

    scf.if %N % 8 == 0 {                         func.func @kernel(%N: index, %t: memref<?xf32>) {
      %t = texpr.workspace at %o (%N)      =>      texpr.shape %t (%N)
      texpr.par grid ... %t ...                    texpr.require %N % 8 == 0
    }                                              texpr.require texpr.aligned %t, 16
                                                   texpr.par grid ... %t ...

Its arguments are in the order of their use, so launches that do the same to different tensors give the same function.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.native import free_values, generic_text
from texpr_mlir.dialect.ops import Edge, Kind, defining_op
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.scopes import ARCH_ATTRIBUTE, function_of, target_of
from texpr_mlir.dialect.signature import Argument, Role, as_argument, entry_points, set_arguments, strides_of
from texpr_mlir.dialect.traverse import clone_all, nested
from texpr_mlir.dialect.types import index_type, is_buffer, is_index, scalar_type
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.targets.recorder import TIMELINE

NAME = "kernel"
_USERS_NAMES = re.compile(r'labels = \["[^"]*"(?:, "[^"]*")*\](?:, )?|texpr\.name = "[^"]*"')


@dataclass(frozen=True)
class Closed:
    module: ir.Module
    operands: list[ir.Value]  # What its arguments stand for.

    @property
    def function(self) -> func.FuncOp:
        return entry_points(self.module)[0]

    @cached_property
    def text(self) -> str:
        """Without names and places."""
        text = generic_text(self.module.operation)
        return _USERS_NAMES.sub("", text).replace(", }", "}").replace(" <{}>", "")

    @cached_property
    def places(self) -> list[Place | None]:
        """Of each op. Those that check an index come first."""
        return list(map(place_of, [*self._checks, *nested(self.function)]))

    @cached_property
    def _checks(self) -> list[ir.OpView]:
        accesses = nested(self.function, (ops.ViewOp, ops.BindOp))
        return [op for op in accesses if int(Edge.CHECK) in op.attributes["edge_ids"]]

    @property
    def key(self) -> tuple[str, tuple[int, ...]]:
        """Launches with one key can share a kernel. Checks at one place may have merged, so that counts too."""
        places = self.places[: len(self._checks)]
        return self.text, tuple(map(places.index, places))


def close(launch: ops.ParOp) -> Closed:
    outer, facts = function_of(launch), Facts(launch)
    timeline = list(outer.arguments)[-1:] if TIMELINE in outer.attributes else []
    leaves, computing = _needs(free_values(launch))
    known = [fact for fact in facts.sources if not _aligns_a_leaf(fact) and leaves.keys() >= _needs([fact])[0].keys()]
    operands = [*leaves, *timeline]

    module = ir.Module.create(launch.location)
    module.operation.attributes[ARCH_ATTRIBUTE] = ir.StringAttr.get(target_of(launch).name)
    with ir.InsertionPoint(module.body), launch.location:
        # An index that is no size may be negative.
        types = [scalar_type(DType.I64) if is_index(x) and not as_argument(x) else x.type for x in operands]
        function = func.FuncOp(NAME, (types, []))
        for name, attribute in dict(outer.attributes).items():
            if name.startswith("texpr."):
                function.attributes[name] = attribute
        set_arguments(function, [_argument_for(x, operands) for x in operands])
        with ir.InsertionPoint(function.add_entry_block()):
            given = zip(operands, function.arguments, strict=True)
            mapping = {x: build.cast(own, index_type()) if own.type != x.type else own for x, own in given}
            clone_all(list(dict.fromkeys([*computing, *slice_of(known, _is_leaf)])), mapping)
            conditions = [mapping[fact] for fact in known]
            for leaf in leaves:
                conditions += _describe(leaf, mapping, facts)
            for condition in conditions:
                ops.RequireOp(condition, "")
            clone_all([launch], mapping)
            func.ReturnOp([])
    return Closed(module, operands)


def _argument_for(value: ir.Value, operands: list[ir.Value]) -> Argument:
    strides = tuple(n if isinstance(n, int) else -1 - operands.index(n) for n in strides_of(value))
    return Argument(name_of(value) or "a temporary", _role_of(value), strides=strides)


def _role_of(value: ir.Value) -> Role:
    """A tensor is `in` only if no kernel of the program writes it, and only where launches overlap does that count."""
    own = as_argument(value)
    if is_buffer(value):
        return Role.IN if own and own.role is Role.IN and target_of(value.owner.owner).overlaps_launches else Role.MUT
    return Role.SIZE if is_index(value) and own else Role.IN


def _describe(leaf: ir.Value, mapping: dict[ir.Value, ir.Value], facts: Facts) -> list[ir.Value]:
    """Give a tensor its shape. The conditions give its alignment, or the range of a loop's index."""
    own = mapping[leaf]
    if is_buffer(leaf) and not leaf.type.has_static_shape:
        ops.ShapeOp(own, [mapping[extent] for extent in extents_of(leaf) if not isinstance(extent, int)])
    if is_buffer(leaf):  # No instruction gains by more, so an aligned argument is then as good as a temporary.
        return [ops.AlignedOp(scalar_type(DType.BOOL), own, min(facts.alignment_bytes(leaf), VECTOR_BYTES)).result]
    if as_argument(leaf):
        return []
    ends = facts.interval(leaf)
    return [build.elemwise(Kind.GE, own, ends.low), build.elemwise(Kind.LE, own, ends.high)]


def _aligns_a_leaf(fact: ir.Value) -> bool:
    return isinstance(op := defining_op(fact), ops.AlignedOp) and _is_leaf(op.base)


def _is_leaf(value: ir.Value) -> bool:
    return isinstance(defining_op(value), ops.WorkspaceOp | None)


def _needs(values: Iterable[ir.Value]) -> tuple[dict[ir.Value, None], list[ir.OpView]]:
    """The leaves that the values and their tensors' extents are computed from, and the ops that do so."""
    values = list(values)
    while True:
        computing = slice_of(values, _is_leaf)
        leaves = dict.fromkeys(filter(_is_leaf, [*values, *(x for op in computing for x in op.operands)]))
        extents = (extent for leaf in leaves if is_buffer(leaf) for extent in (*extents_of(leaf), *strides_of(leaf)))
        if not (more := [extent for extent in extents if not isinstance(extent, int) and extent not in values]):
            return leaves, computing
        values += more
