"""Cut a kernel that holds a product into tiles, one for each iteration of a new `par`.

    texpr.kernel {                        texpr.par (%it, %jt) in (cdiv(N, 128), cdiv(M, 256)) {
      %t = texpr.let (%N, %M)               %t = texpr.let : memref<128x256xf32>
      t(i, j) += a(i, k) * b(k, j)    =>    t(i, j) += a[%it * 128 for 128 pad, :](i, k) * ...
      c(i, j) = t(i, j)                     c[%it * 128 for 128 pad, %jt * 256 for 256 pad](i, j) = t(i, j)
    }                                     }

What a partial tile computes beyond the edge is dropped when it is written. Any further parallel dimension, such as a
batch, gets one iteration for each index.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.products import Product, as_product
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import Edge, KernelOp, Kind, LetOp, Subscript, defining_op
from texpr_mlir.dialect.structured import Structured, build_copy, build_fill, build_structured, structured_in
from texpr_mlir.dialect.traverse import move, nested, parent_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.tile_shapes import TileShape
from texpr_mlir.transforms import journal
from texpr_mlir.transforms.kernels import build_share, domain_of
from texpr_mlir.transforms.products import tile_shape_for
from texpr_mlir.transforms.rewriting import before

# A batch of products with fewer elements than this would leave nearly all of each tile empty.
_LEAST_ELEMENTS = 512
_ROW_STEP = 64  # Tiles shrink to a literal extent in steps of this.


def tile(function: func.FuncOp) -> None:
    for kernel in nested(function, KernelOp):
        product = next(filter(None, map(as_product, structured_in(kernel))), None)
        if product is not None:
            _tile_kernel(kernel, product)


def _tile_kernel(kernel: KernelOp, product: Product) -> None:
    domain, parallel = domain_of(kernel), product.statement.parallel
    row, column = parallel.index(product.row), parallel.index(product.column)
    shape = _fitted(tile_shape_for(product), domain[row], domain[column])
    if isinstance(domain[row], int) and isinstance(domain[column], int):
        if domain[row] * domain[column] < (_LEAST_ELEMENTS if len(domain) > 2 else 1):
            journal.note(kernel, "the product is not tiled, because its matrices are too small")
            return
    elif len(domain) > 2:
        with before(kernel):
            size = indices.mul(domain[row], domain[column])
            variants = build.branch(build.elemwise(Kind.GE, size, _LEAST_ELEMENTS), has_else=True)
        move([kernel], variants.else_block)
        with build.inside(variants.then_block), kernel.location:
            _build_tiles(kernel, {row: shape.rows, column: shape.columns})
        return
    with before(kernel):
        _build_tiles(kernel, {row: shape.rows, column: shape.columns})
    kernel.erase()


def _fitted(shape: TileShape, rows: Index, columns: Index) -> TileShape:
    def fit(limit: int, extent: Index) -> int:
        while isinstance(extent, int) and limit > _ROW_STEP and extent <= limit // 2:
            limit //= 2
        return limit

    return TileShape(fit(shape.rows, rows), fit(shape.columns, columns), shape.depth)


def _build_tiles(kernel: KernelOp, lengths: dict[int, int]) -> None:
    """`lengths` gives the tile's extent along the rows' dimension of the domain, then along the columns'."""
    domain = domain_of(kernel)
    order = [*(d for d in range(len(domain)) if d not in lengths), *lengths]
    names = [*["batch"] * (len(domain) - 2), "row", "column"]
    par = build.par([indices.cdiv(domain[d], lengths.get(d, 1)) for d in order], names)
    journal.note(kernel, "the product is cut into tiles of {}x{}".format(*lengths.values()))
    with ir.InsertionPoint(par.body):
        cuts = {d: _cut(index, lengths.get(d), domain[d]) for d, index in zip(order, par.indices, strict=True)}
        parts = build_share(kernel, [cuts[d] for d in range(len(domain))])
    position = next(n for n, part in enumerate(parts) if as_product(part) is not None)
    _accumulate_privately(parts[position], parts[position - 1] if position else None)


def _cut(index: ir.Value, length: int | None, extent: Index) -> Subscript:
    if length is None:
        return Subscript(index)
    whole = isinstance(extent, int) and extent % length == 0
    return Subscript(indices.mul(index, length), length, Edge.INSIDE if whole else Edge.PAD)


def _accumulate_privately(product: Structured, previous: Structured | None) -> None:
    """Sum into a tile of the kernel's own, where the program sums straight into a tensor."""
    home = defining_op(product.output)
    if isinstance(home, LetOp) and parent_of(home) == parent_of(product.op):
        return
    target, same = product.output, tuple(range(2))
    # Statements of one kernel that write one tensor write the same elements of it.
    starts = previous is not None and previous.is_fill and root_of(previous.output) == root_of(target)
    with before(product.op):
        total = build.let(target.type.shape, target.type.element_type, "sum")
        if previous is not None and starts:
            build_structured([total], [same], lambda _: previous.evaluate([None], lambda _: 0))
            previous.op.erase()
        else:
            build_fill(total, build.constant(0, target.type.element_type))
        product.op.operands[len(product.inputs)] = total
        if starts:
            last = build_copy(total, target)
        else:
            last = build_structured([total, target], [same, same], lambda x: build.elemwise(Kind.ADD, x[1], x[0]))
    last.op.move_after(product.op)
