"""Give each tile parameter a value, from the part that its loops play.

    %Tn = texpr.tile "Tn"                       %Tn = arith.constant 128
    %n = texpr.elemwise tiles %N, %Tn     =>    %n = texpr.elemwise tiles %N, %Tn
    texpr.par (%it, %jt) in (%n, %m)            texpr.par (%it, %jt) in (%n, %m)

A result can depend on a tile parameter (a sum for each tile, say), so one choice serves every architecture and
variant, and the reference too.
"""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import leaves, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.products import factors_of
from texpr_mlir.base.architectures import ARCHITECTURES, WarpgroupProduct
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, Kind, LetOp, Level, ParOp, SeqOp, TileOp, defining_op
from texpr_mlir.dialect.scopes import is_batch_invariant, outermost_pars, pars_around
from texpr_mlir.dialect.traverse import nested, replace, statements
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.choices import steering
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.shapes import SCALAR_PRODUCT, TENSOR_CORE_PRODUCT, THREAD_PRODUCT

_LINE = 256  # A block's tile of one dimension.
_SQUARE = 32  # Of two dimensions with no product, and whatever plays no known part.
_LEADING = 4  # Of the dimensions before the last two.


def choose_tiles(function: func.FuncOp) -> None:
    parameters = nested(function, TileOp)
    if not parameters:
        return
    wishes = _wishes(function)
    chosen = {op.result: _nearest(op, wishes.get(op.result, _SQUARE)) for op in parameters}
    _fit_shared(function, chosen)
    for op in parameters:
        with before(op):
            replace(op, build.index(_tuned(op, chosen[op.result])))


def _tuned(op: TileOp, own: int) -> int:
    """A tuner may try the declared values, or else our own halved and doubled."""
    if is_batch_invariant(op):
        return own
    values = {own, 2 * own, max(1, own // 2)} if op.choices is None else set(op.choices)
    nearest = sorted(values, key=lambda value: (value == own, abs(math.log2(value / own)), -value))
    return steering.decide(f"tile {op.parameter.value}", {str(value): value for value in nearest}) or own


def _nearest(op: TileOp, wish: int) -> int:
    return min([wish] if op.choices is None else op.choices, key=lambda choice: abs(math.log(choice / wish)))


def _divisors(loop: ParOp | SeqOp) -> list[ir.Value]:
    """The tile parameters that divide the loop's extents."""
    extents = [defining_op(operand) for operand in loop.operands]
    tiles = [op.operands[1] for op in extents if isinstance(op, ElemwiseOp) and op.kind is Kind.TILES]
    return [value for value in tiles if isinstance(defining_op(value), TileOp)]


def _wishes(function: func.FuncOp) -> dict[ir.Value, int]:
    wishes: dict[ir.Value, int] = {}
    for outer in outermost_pars(function):
        # A loop around nothing but the loop over tiles, such as a batch, will merge with it.
        while not _divisors(outer) and len(body := statements(outer.body)) == 1 and isinstance(body[0], ParOp):
            outer = body[0]
        products = [factors_of(op.value) for op in nested(outer, BindOp) if op.combiner is Kind.ADD]
        types = {dtype_of(factor.type) for factors in products for factor in factors or ()}
        loops = [(loop, tiles) for loop in nested(outer, (ParOp, SeqOp)) if (tiles := _divisors(loop))]
        by_thread = any(isinstance(loop, ParOp) and loop != outer for loop, _ in loops)
        narrow = len(types) == 1 and types <= set(WarpgroupProduct().operand_types)
        block = TENSOR_CORE_PRODUCT if narrow and not by_thread else SCALAR_PRODUCT
        for loop, tiles in loops:
            if isinstance(loop, SeqOp):
                values = [block.depth if pars_around(loop)[0] == outer else THREAD_PRODUCT.depth]
            elif loop != outer:
                values = [THREAD_PRODUCT.rows, THREAD_PRODUCT.columns]
            elif len(tiles) == 1:
                values = [_SQUARE if types else _LINE]
            else:
                values = [block.rows, block.columns] if types or by_thread else [_SQUARE, _SQUARE]
            for tile, value in zip(tiles[::-1], [*values[::-1], *[_LEADING] * len(tiles)], strict=False):
                wishes.setdefault(tile, value)
    return wishes


def _fit_shared(function: func.FuncOp, chosen: dict[ir.Value, int]) -> None:
    """Shrink the largest parameter until the tensors that the user put in shared memory fit every architecture."""
    budget_bytes = min(architecture.shared_bytes for architecture in ARCHITECTURES.values())
    shared = [let.result for let in nested(function, LetOp) if let.level is Level.SHARED]
    sizes = [math.prod(map(poly_of, extents_of(b)), start=Poly(dtype_of(b.type).size_bytes)) for b in shared]
    total = sum(sizes, Poly())
    involved = [leaf for leaf in dict.fromkeys(leaves(total)) if leaf in chosen]
    while (total.substitute(lambda atom: Poly(chosen.get(atom, 1))).constant or 0) > budget_bytes:
        halved = {tile: _nearest(defining_op(tile), max(1, chosen[tile] // 2)) for tile in involved}
        shrinking = [tile for tile in involved if halved[tile] < chosen[tile]]
        if not shrinking:
            return
        largest = max(shrinking, key=chosen.__getitem__)
        chosen[largest] = halved[largest]
