"""Turn an extent that comes from data into a size, which the stub will read back at that point of the program."""

from mlir import ir

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.scopes import pars_here
from texpr_mlir.dialect.signature import Argument, Role
from texpr_mlir.dialect.traverse import is_pure
from texpr_mlir.dialect.types import buffer_type, index_type, scalar_type
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.symbols import Source, lone_symbol, sources_of, unclamped


def as_size(b: Emitter, extent: Poly, name: str) -> Poly:
    """An extent of the new tensor `name`, which stays as it is unless it comes from data."""
    if Source.DATA not in sources_of(extent):
        return extent
    if (extent := unclamped(extent)) in b.found_sizes:
        return b.found_sizes[extent]
    value = b.value(extent)
    if all(map(is_pure, slice_of([value], lambda _: False))):
        hint = "declare that parameter as `size`, or fix it with `-D`"
        raise b.error(f"the shape of `{name}` depends on a scalar parameter", help=hint)
    if not b.verbatim and pars_here():
        b.is_ragged = True  # `bound_slices` sees to its memory.
        return b.algebra.clamped(extent)
    if b.verbatim or ir.InsertionPoint.current.block != b.body:
        hint = "put it in a `par`, or give it the most that it can need and use a slice of it"
        raise b.error(f"the shape of `{name}` depends on data, so it cannot be in a loop or a branch", help=hint)
    if b.found is None:
        roles = [argument.role for argument in b.arguments if argument.role is not Role.EXTENT]
        set_choice(b.function, "staged", (len(roles) - roles.count(Role.OUT), roles.count(Role.OUT)))
        b.add_argument(Argument(_new_name(b, "stage"), Role.SIZE), index_type())
        b.found = b.add_argument(Argument(_new_name(b, "found"), Role.MUT), buffer_type([], scalar_type(DType.I64)))
    build.bind(b.found, [], build.cast(value, scalar_type(DType.I64)))
    symbol = lone_symbol(extent)
    is_free = symbol is not None and symbol.name.isidentifier() and _new_name(b, symbol.name) == symbol.name
    label = symbol.name if symbol and is_free else _new_name(b, f"{name}_extent")
    size = b.algebra.leaf(Source.SIZE, label, b.add_argument(Argument(label, Role.SIZE), index_type()), least=0).poly
    b.found_sizes[extent] = size
    is_leaf = symbol is not None and symbol.kind is None and isinstance(ops.defining_op(value), ops.ElemwiseOp)
    if is_leaf and isinstance(read := ops.defining_op(value.owner.operands[0]), ops.ViewOp):
        b.found_reads.append((read, size))
    return size


def _new_name(b: Emitter, name: str) -> str:
    while any(argument.name == name for argument in b.arguments):
        name += "_"
    return name
