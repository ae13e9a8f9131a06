"""The ops of the dialect, with typed access to their operands and attributes. `dialect/*.td` says what they mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlir import ir
from mlir._mlir_libs._mlir import globals as mlir_globals
from mlir.dialects import arith

from texpr_mlir._gen import _ops_gen as generated
from texpr_mlir._gen._enum_gen import Edge, Kind, Level, Scope
from texpr_mlir._gen._ods_common import _cext
from texpr_mlir._gen._ops_gen import (
    AlignedOp,
    DrainOp,
    ExitOp,
    FaultWordOp,
    MultiprocessorsOp,
    PlaceOp,
    RegistersOp,
    RequireOp,
    ReserveOp,
    ShapeOp,
    TensorMapOp,
    TileOp,
    WorkspaceOp,
)
from texpr_mlir.dialect.hints import origin_of
from texpr_mlir.dialect.native import address_of
from texpr_mlir.dialect.types import DYNAMIC, Index, is_buffer

__all__ = [
    "AlignedOp",
    "DrainOp",
    "Edge",
    "ExitOp",
    "FaultWordOp",
    "Kind",
    "Level",
    "MultiprocessorsOp",
    "PlaceOp",
    "RegistersOp",
    "RequireOp",
    "ReserveOp",
    "Scope",
    "ShapeOp",
    "TensorMapOp",
    "TileOp",
    "WorkspaceOp",
]

_Op = TypeVar("_Op")
_OpClass = TypeVar("_OpClass", bound=type)

mlir_globals.append_dialect_search_prefix("texpr_mlir._gen")


def _extends_generated(op_class: _OpClass) -> _OpClass:
    """Register a subclass in place of the generated class.

    MLIR's own `==` raises if the other side is None, and its hash changes when an attribute or an operand does.
    """
    equals = ir.OpView.__eq__
    setattr(op_class, "__eq__", lambda op, other: other is not None and equals(op, other))  # noqa: B010
    setattr(op_class, "__hash__", address_of)  # noqa: B010
    return _cext.register_operation(generated._Dialect, replace=True)(op_class)


_KINDS, _EDGES = {kind.value: kind for kind in Kind}, {edge.value: edge for edge in Edge}
DROPPED = -1  # `kDropped` in TExpr.h.


@dataclass(frozen=True)
class Subscript:
    """One dimension of an access: a bare index, or with an extent, a window that starts there."""

    start: Index
    extent: Index | None = None
    edge: Edge = Edge.INSIDE


def join_indices(literals: Iterable[int], values: Iterable[ir.Value]) -> list[Index]:
    """Fill the dynamic places of `literals` from `values`."""
    rest = iter(values)
    return [next(rest) if literal == DYNAMIC else literal for literal in literals]


def _numbers(op: ir.OpView, name: str) -> list[int]:
    array = op.attributes[name]
    return [array[n] for n in range(len(array))]  # Its iterator ends by a C++ exception, which is slow.


def split_indices(indices: Sequence[Index]) -> tuple[list[int], list[ir.Value]]:
    """The inverse of `join_indices`."""
    literals = [index if isinstance(index, int) else DYNAMIC for index in indices]
    return literals, [index for index in indices if not isinstance(index, int)]


def defining_op(value: ir.Value) -> ir.OpView | None:
    """The op whose result `value` is, or None for a block argument."""
    return value.owner if isinstance(value, ir.OpResult) else None


def source_of(value: ir.Value, kind: type[_Op]) -> _Op:
    """The op that gives `value`, which is known to be of this kind."""
    op = defining_op(value)
    assert isinstance(op, kind), f"expected a {kind.__name__}"
    return op


def literal_of(value: ir.Value) -> int | float | None:
    """The number that an `arith.constant` gives. `true` is 1."""
    op = defining_op(value)
    if not isinstance(op, arith.ConstantOp):
        return None
    attribute = op.attributes["value"]
    return int(attribute.value) if isinstance(attribute, ir.BoolAttr) else attribute.value


def unsigned_literal_of(value: ir.Value) -> int | None:
    """The number of what `build.constant` makes for an unsigned type."""
    op = defining_op(value)
    if not isinstance(op, ElemwiseOp) or not isinstance(number := literal_of(op.operands[0]), int):
        return None
    source, target = op.operands[0].type, value.type
    is_same_bits = isinstance(target, ir.IntegerType) and source == ir.IntegerType.get_signless(target.width)
    return number % 2**target.width if op.kind is Kind.CAST and is_same_bits and target.is_unsigned else None


def labels_of(op: ir.OpView) -> list[str]:
    """The user's names for a loop's indices or for a buffer; empty if there are none."""
    return [label.value for label in op.attributes["labels"]] if "labels" in op.attributes else []


def _optional_int(op: ir.OpView, name: str) -> int | None:
    return op.attributes[name].value if name in op.attributes else None


def _set_int(op: ir.OpView, name: str, value: int, bits: int = 64) -> None:
    op.attributes[name] = ir.IntegerAttr.get(ir.IntegerType.get_signless(bits), int(value))


def _scope_of(op: ir.OpView) -> Scope | None:
    number = _optional_int(op, "scope_id")
    return None if number is None else Scope(number)


def _only_block(op: ir.OpView) -> ir.Block:
    return op.regions[0].blocks[0]


@_extends_generated
class ParOp(generated.ParOp):
    body, origin = property(_only_block), property(origin_of)

    @property
    def extents(self) -> list[Index]:
        return join_indices(_numbers(self, "static_extents"), self.operands)

    @property
    def indices(self) -> list[ir.Value]:
        return list(self.body.arguments)

    @property
    def scope(self) -> Scope | None:
        return _scope_of(self)

    @property
    def threads(self) -> int:
        """Of a block; 0 until that is chosen."""
        return _optional_int(self, "thread_count") or 0

    @property
    def cluster(self) -> int:
        """The blocks of a cluster; 1 if there are no clusters."""
        return _optional_int(self, "cluster_blocks") or 1

    def bind_to(self, scope: Scope, threads: int | None = None, cluster: int | None = None) -> None:
        _set_int(self, "scope_id", scope, bits=32)
        if cluster is not None:
            _set_int(self, "cluster_blocks", cluster)
        if threads is not None:
            _set_int(self, "thread_count", threads)


@_extends_generated
class SeqOp(generated.SeqOp):
    body, origin = property(_only_block), property(origin_of)

    @property
    def bounds(self) -> list[Index]:
        """The lower bound, the upper bound and the step."""
        return join_indices(_numbers(self, "static_bounds"), self.operands)

    @property
    def index(self) -> ir.Value:
        return self.body.arguments[0]


@_extends_generated
class LetOp(generated.LetOp):
    @property
    def level(self) -> Level | None:
        number = _optional_int(self, "level_id")
        return None if number is None else Level(number)

    @level.setter
    def level(self, level: Level) -> None:
        _set_int(self, "level_id", level, bits=32)

    @property
    def ring(self) -> int | None:
        return _optional_int(self, "slots")

    @ring.setter
    def ring(self, slots: int) -> None:
        _set_int(self, "slots", slots)

    @property
    def offset_bytes(self) -> int:
        """Once shared memory has been allocated."""
        return self.attributes["offset"].value

    @offset_bytes.setter
    def offset_bytes(self, offset_bytes: int) -> None:
        _set_int(self, "offset", offset_bytes)


@_extends_generated
class ViewOp(generated.ViewOp):
    @property
    def base(self) -> ir.Value:
        return self.operands[0]

    @property
    def subscripts(self) -> list[Subscript]:
        operands = iter(self.operands[1:])
        starts = join_indices(_numbers(self, "static_starts"), operands)
        extents = join_indices(_numbers(self, "static_extents"), operands)
        return [
            Subscript(start, None if isinstance(extent, int) and extent == DROPPED else extent, _EDGES[edge])
            for start, extent, edge in zip(starts, extents, _numbers(self, "edge_ids"), strict=True)
        ]

    @property
    def is_window(self) -> bool:
        """Whether the result is a buffer. If not, the op reads an element."""
        return is_buffer(self.result)


@_extends_generated
class BindOp(generated.BindOp):
    origin = property(origin_of)

    @property
    def subscripts(self) -> list[Subscript]:
        starts = join_indices(_numbers(self, "static_starts"), self.operands[2:])
        return [
            Subscript(start, None, _EDGES[edge]) for start, edge in zip(starts, _numbers(self, "edge_ids"), strict=True)
        ]

    @property
    def combiner(self) -> Kind | None:
        number = _optional_int(self, "combiner_id")
        return None if number is None else Kind(number)

    @property
    def is_fill(self) -> bool:
        """Whether the op writes every element of a buffer of rank 1 or more."""
        return len(self.static_starts) < self.base.type.rank


@_extends_generated
class ElemwiseOp(generated.ElemwiseOp):
    @property
    def kind(self) -> Kind:
        return _KINDS[self.attributes["kind_id"].value]


@_extends_generated
class AliasOp(generated.AliasOp):
    @property
    def tensors(self) -> list[ir.Value]:
        """Those whose memory it may be."""
        return [self.base] if self.other is None else [self.base, self.other]


@_extends_generated
class KernelOp(generated.KernelOp):
    body, origin = property(_only_block), property(origin_of)


@_extends_generated
class ProduceOp(generated.ProduceOp):
    body, origin = property(_only_block), property(origin_of)


@_extends_generated
class ConsumeOp(generated.ConsumeOp):
    body, origin = property(_only_block), property(origin_of)


@_extends_generated
class BarrierOp(generated.BarrierOp):
    @property
    def scope(self) -> Scope | None:
        return _scope_of(self)


@_extends_generated
class InstructionOp(generated.InstructionOp):
    def may_write(self, position: int) -> bool:
        return self.writes is not None and position in list(self.writes)
