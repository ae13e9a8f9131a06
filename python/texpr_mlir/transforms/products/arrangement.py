"""Bring a kernel of products to the form that a plan needs, and read from it the sizes and the needs of that form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.contractions import Contraction, Factor, contractions_in, ops_behind
from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.patches import as_patches
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect.buffers import extents_of, root_of, tensors_behind
from texpr_mlir.dialect.ops import ElemwiseOp, KernelOp, Kind
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.types import dtype_of, is_index
from texpr_mlir.targets.rules import im2col, wgmma
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.edits.bodies import Place, name_of_value, places_of
from texpr_mlir.transforms.edits.kernels import own_buffers
from texpr_mlir.transforms.products.costs import Problem
from texpr_mlir.transforms.products.merging import merge_dimensions, written_places
from texpr_mlir.transforms.products.packing import channel_of, pack_factors, pack_results
from texpr_mlir.transforms.tiles.plans import Packing, Plan, Traits, Unit
from texpr_mlir.transforms.tiles.units import takes_either_order, unit_for

# Instructions, roughly, for the kinds that take more than one.
_COSTS = dict.fromkeys((Kind.DIV, Kind.REM, Kind.SQRT, Kind.EXP, Kind.LOG, Kind.SIGMOID, Kind.SILU), 6)
_COSTS |= dict.fromkeys((Kind.TANH, Kind.ERF, Kind.GELU, Kind.GELU_TANH, Kind.POW, Kind.SIN, Kind.COS), 12)
_COSTS |= dict.fromkeys((Kind.TAN, Kind.ASIN, Kind.ACOS, Kind.ATAN, Kind.SINH, Kind.COSH, Kind.ERFC), 12)
_COSTS |= dict.fromkeys((Kind.CBRT, Kind.EXP10, Kind.LOG10, Kind.HYPOT), 12)
# The instructions that take as long as to move an element: in runs of 16 bytes, and with a sector to itself.
_SHORT_RUN_OPS, _SCATTERED_OPS = 16, 100


def traits_of(kernel: KernelOp) -> Traits:
    products = contractions_in(kernel)
    first, total = products[0], dtype_of(products[0].statement.output.type)
    reduces_rows = any(s.reduced and s.rank == len(first.statement.parallel) for s in structured_in(kernel))
    return Traits(
        unit_for(first),
        max(first.left.dtype.size_bytes, first.right.dtype.size_bytes),
        total.size_bytes,
        len(products),
        poly_of(first.statement.extents[first.column]).offset if reduces_rows else 0,
        not wgmma.sums_in_parts(kernel, first.left.dtype),
        first.is_sum_of_products,
        any(factor.position is None for product in products for factor, _ in product.sides),
    )


class Form(NamedTuple):
    """Plans of one form share an arrangement of the kernel."""

    packing: Packing = Packing.NONE
    engine: bool = False
    by_threads: bool = False

    @staticmethod
    def of(plan: Plan) -> "Form":
        return Form(plan.packing, plan.engine, plan.by_threads)


def arrange(kernel: KernelOp, form: Form) -> None:
    """Whatever copies this needs go around the kernel, in its block."""
    first = contractions_in(kernel)[0]
    # The engine walks through the taps of a filter one by one, so they must not merge with the channels.
    has_taps = form.engine and any(channel_of(first, factor) for factor in (first.left, first.right))
    if form.packing is Packing.ALL:
        pack_results(kernel)
    if form.packing is not Packing.NONE:
        pack_factors(kernel, transposes=takes_either_order(first))
    merge_dimensions(kernel, depths=not has_taps)


def _elements(buffer: ir.Value) -> Poly:
    return math.prod(map(poly_of, extents_of(buffer)), start=Poly(1))


def _bytes_touched(kernel: KernelOp) -> Poly:
    buffers = dict.fromkeys(access.buffer for access in accesses_in(kernel) if access.root not in own_buffers(kernel))
    return sum((_elements(buffer) * dtype_of(buffer.type).size_bytes for buffer in buffers), Poly())


def problem_of(kernel: KernelOp) -> Problem[Poly]:
    """For a kernel that has been arranged in a block of its own."""
    first = contractions_in(kernel)[0]
    statement, extents = first.statement, list(map(poly_of, first.statement.extents))
    copies = [op for op in kernel.operation.block if isinstance(op, KernelOp) and op != kernel]
    maps = [s for s in structured_in(kernel) if s.rank == len(statement.parallel)]
    left, right = (ops_behind(statement, [factor.value]) for factor, _ in first.sides)
    matrices = [place for place in written_places(kernel) if first.column in place[1]]
    return Problem(
        math.prod((extents[d] for d in statement.parallel if d not in (first.row, first.column)), start=Poly(1)),
        extents[first.row],
        extents[first.column],
        math.prod((extents[d] for d in statement.reduced if d != first.depth), start=Poly(1)),
        extents[first.depth],
        _bytes_touched(kernel),
        sum(map(_bytes_touched, copies), Poly()),
        traits_of(kernel),
        len(copies),
        (_arithmetic_ops(left), _arithmetic_ops(right)),
        (_address_ops(first, first.left, left), _address_ops(first, first.right, right)),
        _arithmetic_ops([op for s in maps for op in s.body]) + sum(_store_ops(place, first) for place in matrices),
    )


def _arithmetic_ops(ops: Sequence[ir.OpView]) -> int:
    return sum(_COSTS.get(op.kind, 1) for op in ops if isinstance(op, ElemwiseOp) and not is_index(op.operands[0]))


def _address_ops(product: Contraction, factor: Factor, ops: Sequence[ir.OpView]) -> int:
    is_scattered = factor.contiguous not in (product.row, product.column, product.depth, None)
    return sum(isinstance(op, ElemwiseOp) and is_index(op.result) for op in ops) + _SCATTERED_OPS * is_scattered


def _store_ops(place: Place, product: Contraction) -> int:
    if _is_box(place, [product.row, product.column], product.column):
        return 0
    return _SHORT_RUN_OPS if place[1][-1] in (product.row, product.column) else _SCATTERED_OPS


def _is_box(place: Place, spanned: Sequence[int], contiguous: int | None) -> bool:
    """Whether tiles of an operand are boxes of its tensor, with zeros or nothing beyond the edge."""
    buffer, map_ = place
    root, whole = root_of(buffer), whole_axes(buffer)
    if root.type.rank > CopyEngine.max_rank or not set(spanned) <= set(map_):
        return False
    is_whole = all(axis is not None for axis, dimension in zip(whole, map_, strict=True) if dimension in spanned)
    return is_whole and map_[-1] == contiguous and whole[-1] == root.type.rank - 1


@dataclass(frozen=True)
class Needs:
    """What must hold for the copy engine to move a kernel's tiles."""

    tensors: tuple[ir.Value, ...]  # Roots, which must have extents in range and rows of whole 16-byte units.
    whole: frozenset[ir.Value]  # Those of which the kernel uses all, so that a padded copy can stand in.
    limits: tuple[tuple[Poly, int, int], ...]

    @property
    def arguments(self) -> list[ir.Value]:
        """Those that must be aligned."""
        return list(dict.fromkeys(t for root in self.tensors for t in tensors_behind(root) if as_argument(t)))


def _needs_of_threads(products: Sequence[Contraction]) -> Needs | Declined:
    """They load 16 bytes at a time from the matrices that a factor reads in runs, or unpacks from bytes."""
    roots = []
    for product in products:
        statement, spanned = product.statement, {product.row, product.column, product.depth}
        roots += [root_of(x) for x, map_ in places_of(statement)[:-1] if len(map_) > 1 and map_[-1] in spanned]
        for read in (read for read in statement.gathers if len(read.subscripts) > 1):
            last = poly_of(read.subscripts[-1].start)
            is_run = any(last.coefficient(Dimension(dimension)) == 1 for dimension in spanned)
            roots += [root_of(read.base)] * (is_run or dtype_of(read.base.type).size_bytes == 1)
    return Needs(tuple(dict.fromkeys(roots)), frozenset(), ()) if roots else Declined("no factor is read in runs")


def needs_of(kernel: KernelOp, form: Form) -> Needs | Declined:
    products, own = contractions_in(kernel), own_buffers(kernel)
    if form.by_threads:
        return _needs_of_threads(products)
    first, buffers, limits = products[0], list[ir.Value](), list[tuple[Poly, int, int]]()
    for product in products:
        for factor, across in product.sides:
            if isinstance(found := _factor_needs(product, factor, across), Declined):
                return found
            buffers.append(found[0])
            limits += found[1]
    maps = [s for s in structured_in(kernel) if s.rank == len(first.statement.parallel)]
    places = [place for statement in maps for place in places_of(statement) if place[0] not in own]
    buffers += [place[0] for place in places if _is_box(place, [first.row, first.column], first.column)]
    roots = tuple(dict.fromkeys(map(root_of, buffers)))
    images = {factor.read for product in products for factor, _ in product.sides}
    # A window, or a gather with its own edges, would find other things beyond the end of a padded row.
    partly = {root_of(x) for s in structured_in(kernel) for x in s.operands if x != root_of(x)}
    partly |= {root_of(read.base) for s in structured_in(kernel) for read in s.gathers if read not in images}
    pads = unit_for(first) is not Unit.SCALAR  # Which does nearly as well with rows as they are.
    return Needs(roots, frozenset(roots if pads else ()) - partly, tuple(limits))


def _factor_needs(
    product: Contraction, factor: Factor, across: int
) -> tuple[ir.Value, list[tuple[Poly, int, int]]] | Declined:
    statement: Structured = product.statement
    name = name_of_value(statement, factor.value)
    if factor.position is not None:
        place, spanned = places_of(statement)[factor.position], [across, product.depth]
        if _is_box(place, spanned, product.depth) or (takes_either_order(product) and _is_box(place, spanned, across)):
            return place[0], []
        return Declined(f"the tiles of `{name}` are not boxes that the tensor cores can read")
    patches = None if factor.read is None else as_patches(factor.read, across, product.depth)
    if patches is None or patches.first_channel != 0:
        return Declined(f"the factor that reads `{name}` is computed, or gathered")
    if poly_of(statement.extents[product.depth]) != poly_of(extents_of(patches.read.base)[-1]):
        return Declined(f"the product takes only some of the channels of `{name}`")
    limits = im2col.limits_for(patches, statement) if unit_for(product) is Unit.WGMMA else []
    return limits if isinstance(limits, Declined) else (patches.read.base, limits)
