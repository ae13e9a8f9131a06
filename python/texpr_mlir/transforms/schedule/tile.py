"""Cut a kernel that holds a product into the tiles of its plan, one for each iteration of a new `par`.

    texpr.kernel {                        texpr.par (%it, %jt) in (cdiv(N, 128), cdiv(M, 256)) {
      %t = texpr.let (%N, %M)               %t = texpr.let : memref<128x256xf32>
      t(i, j) += a(i, k) * b(k, j)    =>    t(i, j) += a[%it * 128 for 128 pad, :](i, k) * ...
      c(i, j) = t(i, j)                     c[%it * 128 for 128 pad, %jt * 256 for 256 pad](i, j) = t(i, j)
    }                                     }

What a partial tile computes beyond the edge is dropped when it is written. Any further parallel dimension, such as a
batch, gets one iteration for each index, and so does each part of a depth that the plan splits.
"""

from collections.abc import Mapping
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.contractions import as_matrix_product, contractions_in
from texpr_mlir.analysis.expressions import is_multiple, poly_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.ops import Edge, KernelOp, LetOp, Scope, Subscript
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import Structured, build_part, build_structured, structured_in
from texpr_mlir.dialect.traverse import erase_unused, nested, users_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.bodies import index_of, places_of, replace_statement
from texpr_mlir.transforms.edits.kernels import own_buffers
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.arrangement import traits_of
from texpr_mlir.transforms.products.costs import parts_of
from texpr_mlir.transforms.products.factors import mask_factors, pad_gathers
from texpr_mlir.transforms.products.splitting import Split
from texpr_mlir.transforms.tiles.feeds import is_planned, keep_depth, plan_of, set_plan
from texpr_mlir.transforms.tiles.plans import Plan, candidates


def tile(function: func.FuncOp) -> None:
    for kernel in nested(function, KernelOp):
        if any(map(as_matrix_product, structured_in(kernel))):
            plan = plan_of(kernel) if is_planned(kernel) else candidates(traits_of(kernel), target_of(kernel))[0]
            if plan is not None:
                _tile_kernel(kernel, plan)


def _tile_kernel(kernel: KernelOp, plan: Plan) -> None:
    first = contractions_in(kernel)[0]
    extents, parallel, depth = first.statement.extents, first.statement.parallel, first.depth
    lengths = {first.row: plan.tile.rows, first.column: plan.tile.columns}
    ragged = {d for d, n in (*lengths.items(), (depth, plan.tile.depth)) if not is_multiple(poly_of(extents[d]), n)}
    ragged |= {depth} if plan.split > 1 else set()
    ragged |= {first.row} if plan.cluster > 1 else set()
    for product in contractions_in(kernel) if first.is_sum_of_products else ():
        mask_factors(product, depth, ragged)
    erase_unused(kernel)
    for statement in structured_in(kernel) if ragged else ():
        pad_gathers(statement)
    order = [*(d for d in parallel if d not in lengths), *lengths]
    with before(kernel):
        counts = [indices.cdiv(extents[d], lengths.get(d, 1)) for d in order]
        passes = indices.product(extents[d] for d in first.statement.reduced if d != depth)
        steps = indices.cdiv(extents[depth], plan.tile.depth)
        split = (
            Split(kernel, parts_of(plan, indices.product(counts), steps, passes, target_of(kernel)))
            if plan.split > 1
            else None
        )
        part_depth = indices.mul(indices.cdiv(steps, split.parts), plan.tile.depth) if split else 0
        names = [*["part"] * bool(split), *["batch"] * (len(order) - 2), "row", "column"]
        par = build.par([*([split.parts] if split else []), *counts], names, Scope.GRID, plan.threads)
    set_plan(par, plan)
    keep_depth(par, first)
    journal.note(kernel, f"a variant of the product has the plan `{plan}`")
    with ir.InsertionPoint(par.body), kernel.location:
        cuts = {
            d: _cut(index, lengths.get(d), d in ragged)
            for d, index in zip(order, par.indices[-len(order) :], strict=True)
        }
        if split is None:
            _build_tiles(kernel, structured_in(kernel), cuts)
        else:
            cuts[depth] = _cut(par.indices[0], part_depth, ragged=True)
            if not first.is_sum_of_products:
                start = indices.minimum(cuts[depth].start, extents[depth])
                cuts[depth] = Subscript(start, indices.minimum(indices.sub(extents[depth], start), part_depth))
            split.store(_build_tiles(kernel, split.statements, cuts), par.indices[0], cuts)
    for let in nested(par, LetOp) if plan.transposed else ():
        if let.result.type.rank == 2:
            _transpose(let)
    if split is None:
        kernel.erase()
    else:
        split.add_up()


def _transpose(let: LetOp) -> None:
    """Only statements use it."""
    with before(let):
        turned = build.let_like(let, let.result.type.shape[::-1])
    for statement in map(Structured.of, dict.fromkeys(users_of(let.result))):
        places = [(turned, map_[::-1]) if x == let.result else (x, map_) for x, map_ in places_of(statement)]
        (operands, maps), body = zip(*places, strict=True), partial(statement.evaluate, index_at=index_of)
        replace_statement(statement, partial(build_structured, operands, maps, body))
    let.erase()


def _cut(index: ir.Value, length: Index | None, ragged: bool) -> Subscript:
    if length is None:
        return Subscript(index)
    return Subscript(indices.mul(index, length), length, Edge.PAD if ragged else Edge.INSIDE)


def _build_tiles(
    kernel: KernelOp, statements: list[Structured], cuts: Mapping[int, Subscript]
) -> dict[ir.Value, ir.Value]:
    """All statements number their dimensions alike. Gives the tile for each of the kernel's own buffers."""
    own, tiles = own_buffers(kernel), dict[ir.Value, ir.Value]()
    for statement in statements:
        with statement.op.location:
            if statement.output in own and statement.output not in tiles:
                extents = [extent for d in statement.maps[-1] if (extent := cuts[d].extent) is not None]
                tiles[statement.output] = build.let(
                    extents, statement.output.type.element_type, name_of(statement.output)
                )
            build_part(statement, {d: cut for d, cut in cuts.items() if d < statement.rank}, tiles)
    return tiles
