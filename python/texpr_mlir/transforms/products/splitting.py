"""Share the depth of a product among blocks, whose sums a second kernel adds up in order.

                                      texpr.par (%part, ...) { parts[%part, ...] = a stretch of the product }
texpr.kernel {                        texpr.kernel {
  t(i, j) += a(i, k) * b(k, j)   =>     t(i, j) += parts(p, i, j)
  c(i, j) = f(t(i, j))                  c(i, j) = f(t(i, j))
}                                     }
"""

from collections.abc import Mapping
from functools import partial

from mlir import ir

from texpr_mlir.analysis.contractions import contractions_in
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import KernelOp, Kind, Subscript
from texpr_mlir.dialect.structured import Structured, build_copy, build_structured
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.bodies import build_start, replace_statement
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.feeds import clear_plan

_ROW_MULTIPLE = 8  # So that the copy engine can store the sums, and threads load them 16 bytes at a time.


def _combined(combiner: Kind, elements: list[ir.Value]) -> ir.Value:
    return build.elemwise(combiner, elements[1], elements[0])


class Split:
    def __init__(self, kernel: KernelOp, parts: Index):
        """Sets aside the memory for the parts, at the insertion point."""
        self.parts, self._kernel = parts, kernel
        self._products = contractions_in(kernel)
        self._buffers, self._fills = list[ir.Value](), list[Structured]()
        for product in self._products:
            total, map_ = product.statement.output, product.statement.maps[-1]
            *outer, columns = extents_of(total)
            length = indices.mul(indices.cdiv(columns, _ROW_MULTIPLE), _ROW_MULTIPLE)
            self._buffers.append(build.let([parts, *outer, length], total.type.element_type, "parts"))
            with before(product.statement.op):
                self._fills.append(build_start(product.combiner, (total, map_)))

    @property
    def statements(self) -> list[Structured]:
        """What computes one part."""
        return [*self._fills, *(product.statement for product in self._products)]

    def store(self, tiles: Mapping[ir.Value, ir.Value], part: ir.Value, cuts: Mapping[int, Subscript]) -> None:
        for product, buffer in zip(self._products, self._buffers, strict=True):
            place = [cuts[dimension] for dimension in product.statement.maps[-1]]
            build_copy(tiles[product.statement.output], build.window(buffer, [part, *place]))

    def add_up(self) -> None:
        """Leave the kernel with sums of the parts in place of its products."""
        for product, buffer, fill in zip(self._products, self._buffers, self._fills, strict=True):
            total, map_ = product.statement.output, product.statement.maps[-1]
            fill.op.erase()
            with before(self._kernel):
                parts = build.window(buffer, [Subscript(0, n) for n in (self.parts, *extents_of(total))])
            operands, maps = [parts, total], [(len(map_), *map_), map_]
            replace_statement(
                product.statement, partial(build_structured, operands, maps, partial(_combined, product.combiner))
            )
        clear_plan(self._kernel)
