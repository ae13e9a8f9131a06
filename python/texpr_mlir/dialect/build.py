"""Builders for the dialect's ops, at the current insertion point and origin. They check nothing."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, scf

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import ops, spelling
from texpr_mlir.dialect.hints import hinted
from texpr_mlir.dialect.ops import Kind, Level, Scope, Subscript, split_indices
from texpr_mlir.dialect.types import Index, buffer_type, dtype_of, index_type, scalar_type

GIVE_BOOL = frozenset({Kind.EQ, Kind.NE, Kind.LT, Kind.LE, Kind.GT, Kind.GE, Kind.ISNAN, Kind.ISINF})


def constant(number: int | float, type_: ir.Type) -> ir.Value:
    """`number` as a scalar. An integer must fit the type."""
    dtype = dtype_of(type_)
    if dtype is DType.F4E2M1:  # MLIR aborts on a value that these types lack.
        number = max(min(6.0, number), -6.0)
    if dtype is DType.F8E8M0:
        number = min(max(number, 2.0**-127), 2.0**127)
    if dtype.is_float:
        return arith.ConstantOp(type_, ir.FloatAttr.get(type_, float(number))).result
    if dtype is DType.BOOL:
        return arith.ConstantOp(type_, ir.BoolAttr.get(bool(number))).result
    if dtype.is_signed:
        return arith.ConstantOp(type_, ir.IntegerAttr.get(type_, int(number))).result
    # `arith` has no unsigned types, so the same bits are made signless and cast.
    half = 2 ** (dtype.bits - 1)
    return cast(constant((int(number) + half) % (2 * half) - half, ir.IntegerType.get_signless(dtype.bits)), type_)


def identity(combiner: Kind, dtype: DType) -> int | float:
    """The value that a combining operator leaves alone."""
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    all_ones = -1 if dtype.is_signed else greatest
    return {Kind.MUL: 1, Kind.MIN: greatest, Kind.MAX: least, Kind.AND: all_ones}.get(combiner, 0)


def index(value: Index) -> ir.Value:
    if not isinstance(value, int):
        return value
    spelling.keep((made := constant(value, index_type())).owner, [value])
    return made


def elemwise(kind: Kind, *inputs: Index, result: ir.Type | None = None) -> ir.Value:
    """A Python integer among the inputs is an `index`. Only `cast` and `bitcast` need `result`."""
    values = [index(value) for value in inputs]
    if result is None:
        result = scalar_type(DType.BOOL) if kind in GIVE_BOOL else values[-1].type
    return ops.ElemwiseOp(result, kind, values).result


def cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else elemwise(Kind.CAST, value, result=type_)


def select(condition: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
    """Between truth values, one of which is known, this is `and` or `or`."""
    if if_true.type == condition.type and ops.literal_of(if_false) == 0:
        return elemwise(Kind.AND, condition, if_true)
    if if_true.type == condition.type and ops.literal_of(if_true) == 1:
        return elemwise(Kind.OR, condition, if_false)
    return elemwise(Kind.SELECT, condition, if_true, if_false)


def let(extents: Sequence[Index], element: ir.Type, name: str | None = None, level: Level | None = None) -> ir.Value:
    labels = ir.ArrayAttr.get([ir.StringAttr.get(name)]) if name else None
    op = ops.LetOp(buffer_type(extents, element), split_indices(extents)[1], level_id=level, labels=labels)
    spelling.keep(op, extents)
    return op.result


def let_like(model: ops.LetOp, extents: Sequence[Index]) -> ir.Value:
    """A buffer with other extents, and the name, type and attributes of `model`."""
    buffer = let(extents, model.result.type.element_type)
    for name in model.attributes:
        buffer.owner.attributes[name] = model.attributes[name]
    return buffer


def alias(
    base: ir.Value, extents: Sequence[Index], diverts: ir.Value | None = None, other: ir.Value | None = None
) -> ir.Value:
    is_packed = dtype_of(base.type).is_packed and isinstance(base, ir.BlockArgument)
    type_ = buffer_type(extents, scalar_type(DType.U8) if is_packed else base.type.element_type)
    return ops.AliasOp(type_, base, split_indices(extents)[1], diverts=diverts, other=other).result


def _subscripts(items: Sequence[Subscript | Index]) -> list[Subscript]:
    return [item if isinstance(item, Subscript) else Subscript(item) for item in items]


def _view(result: ir.Type, base: ir.Value, subscripts: list[Subscript], pad: ir.Value | None) -> ir.Value:
    static_starts, starts = split_indices([s.start for s in subscripts])
    static_extents, extents = split_indices([ops.DROPPED if s.extent is None else s.extent for s in subscripts])
    edges = [int(s.edge) for s in subscripts]
    op = ops.ViewOp(result, base, starts, extents, static_starts, static_extents, edges, pad=pad)
    spelling.keep(op, [*(s.start for s in subscripts), *(s.extent for s in subscripts)])
    return op.result


def read(base: ir.Value, indices: Sequence[Subscript | Index] = (), pad: ir.Value | None = None) -> ir.Value:
    return _view(base.type.element_type, base, _subscripts(indices), pad)


def window(base: ir.Value, subscripts: Sequence[Subscript | Index], pad: ir.Value | None = None) -> ir.Value:
    items = _subscripts(subscripts)
    extents = [s.extent for s in items if s.extent is not None]
    return _view(buffer_type(extents, base.type.element_type), base, items, pad)


def bind(
    base: ir.Value, indices: Sequence[Subscript | Index], value: ir.Value, combiner: Kind | None = None
) -> ops.BindOp:
    """With no indices, writes every element."""
    subscripts = _subscripts(indices)
    static_starts, starts = split_indices([s.start for s in subscripts])
    edges = [int(s.edge) for s in subscripts]
    return hinted(ops.BindOp(base, value, starts, static_starts, edges, combiner_id=combiner))


def _labels(names: Sequence[str]) -> ir.ArrayAttr | None:
    return ir.ArrayAttr.get([ir.StringAttr.get(name) for name in names]) if names else None


def par(
    extents: Sequence[Index],
    names: Sequence[str] = (),
    scope: Scope | None = None,
    threads: int | None = None,
    cluster: int | None = None,
) -> ops.ParOp:
    """An empty loop. Fill it under `with ir.InsertionPoint(loop.body)`."""
    literals, values = split_indices(extents)
    op = ops.ParOp(
        values, literals, scope_id=scope, thread_count=threads or None, cluster_blocks=cluster, labels=_labels(names)
    )
    op.regions[0].blocks.append(*[index_type()] * len(extents))
    spelling.keep(op, extents)
    return hinted(op)


def par_like(model: ops.ParOp, extents: Sequence[Index], names: Sequence[str] | None = None) -> ops.ParOp:
    """An empty loop with other extents, and the scope, sizes and attributes of `model`."""
    op = par(extents, ops.labels_of(model) if names is None else names)
    for name in model.attributes:
        if name not in ("static_extents", "labels"):
            op.attributes[name] = model.attributes[name]
    return op


def seq(
    lower: Index,
    upper: Index,
    step: Index = 1,
    name: str | None = None,
    *,
    until: ir.Value | None = None,
    unroll: bool = False,
) -> ops.SeqOp:
    """An empty loop. Fill it under `with ir.InsertionPoint(loop.body)`."""
    literals, values = split_indices([lower, upper, step])
    op = ops.SeqOp(values, literals, until=until, unroll=unroll, labels=_labels([name] if name else []))
    op.regions[0].blocks.append(index_type())
    spelling.keep(op, [lower, upper, step])
    return hinted(op)


def with_body(op: ir.OpView) -> ir.OpView:
    """Give a new `kernel`, `produce` or `consume` its empty block."""
    op.regions[0].blocks.append()
    return hinted(op)


def branch(condition: ir.Value, *, has_else: bool = False) -> scf.IfOp:
    """An `scf.if` that gives no value. Fill its blocks under `with inside(block)`."""
    op = scf.IfOp(condition, has_else=has_else)
    for region in op.regions:
        for block in region.blocks:
            scf.YieldOp([], ip=ir.InsertionPoint(block))
    return hinted(op)


@contextmanager
def inside(block: ir.Block) -> Iterator[None]:
    """Insert at the end of `block`, but before its terminator if it has one."""
    count = len(block.operations)
    ends = count > 0 and isinstance(block.operations[count - 1], scf.YieldOp)
    with ir.InsertionPoint(block.operations[count - 1]) if ends else ir.InsertionPoint(block):
        yield


def shape(argument: ir.Value, extents: Sequence[Index]) -> None:
    """Declare the extents of a tensor argument. Those that are Python integers are already in its type."""
    if values := split_indices(extents)[1]:
        ops.ShapeOp(argument, values)


def combined(combiner: Kind, old: ir.Value, term: ir.Value) -> ir.Value:
    """What an update leaves in an element. It works in the type of the term, which may be the wider one."""
    return cast(elemwise(combiner, cast(old, term.type), term), old.type)


def identity_constant(combiner: Kind, type_: ir.Type) -> ir.Value:
    return constant(identity(combiner, dtype_of(type_)), type_)
