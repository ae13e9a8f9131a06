"""Compute a tile of a factor in registers, from shared tiles of the narrower matrices that it is made of.

                                      w_tile: u8[128, 128] {shared} = w[n +: 128, k / 2 +: 128]
t(m, n) += x(m, k) * f(w(n, k / 2))   weights(n, k) = f(w_tile(n, k / 2))
                                      t(n, m) += weights(n, k) * x_tile(m, k)
"""

from typing import TYPE_CHECKING

from mlir import ir

from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, tensors_behind
from texpr_mlir.dialect.ops import Edge, Kind, Level, Subscript
from texpr_mlir.transforms.products.factors import name_of_factor
from texpr_mlir.transforms.terms.algebra import Source, Term, reads_in

if TYPE_CHECKING:
    from texpr_mlir.transforms.products.block import Block


def widened(block: "Block", factor: Term, sources: dict[Term, tuple[Term, int]], across: int, depth: int) -> ir.Value:
    """With zeros beyond the end of the depth. `sources` are what `narrow_sources` gives."""
    terms, cut = block.terms, block.cuts[depth]
    row, column = (terms.apply(Kind.SUB, terms.index(d), terms.value(block.cuts[d].start)) for d in (across, depth))
    given = {read: _clamped(block, read) for read in reads_in([factor]) if read not in sources and _is_proved(read)}
    for read, (plain, count) in sources.items():
        source = Source(_copied(block, read, plain, count, (across, depth)), (Edge.INSIDE,) * 2)
        given[read] = terms.read(source, [row, terms.apply(Kind.DIV, column, terms.constant(count))])
    hidden = {read: terms.variable(read, "source") for read in given}  # From `local`, as these cannot overhang.
    value = terms.substituted(block.local(terms.substituted(factor, hidden)), {hidden[x]: given[x] for x in given})
    own = terms.variable(factor, terms.names.get(factor, "weights"))
    tile, length = block.new_tile(own), cut.extent or 1
    if cut.edge is Edge.INSIDE:
        return block.part.hold(own, tile, value)
    # A mask afterwards would take the pairs of elements apart in every step.
    left = indices.sub(block.region.extents[depth], cut.start)
    branch = build.branch(build.elemwise(Kind.GE, left, length), has_else=True)
    with build.inside(branch.then_block):
        block.part.hold(own, tile, value)
    with build.inside(branch.else_block):
        inside = terms.apply(Kind.LT, column, terms.value(indices.maximum(indices.minimum(left, length), 0)))
        return block.part.hold(own, tile, terms.apply(Kind.SELECT, inside, value, terms.constant(0, value.type)))


def _copied(block: "Block", read: Term, plain: Term, count: int, axes: tuple[int, int]) -> ir.Value:
    terms, cut = block.terms, block.cuts[axes[1]]
    first = block.part.scalar(block.local(plain.indices[-1]))
    stored = terms.read(read.detail, [*read.indices[:-1], terms.index(axes[1])], read.pad, read.condition)
    with read.origin, block.scope():
        block.cuts[axes[1]] = Subscript(indices.div(first, count), indices.div(cut.extent or 1, count), cut.edge)
        name = f"{name_of_factor(terms, read)}_tile"
        tile = build.let([block.cuts[d].extent or 1 for d in axes], read.type, name, Level.SHARED)
        block.part.assign((tile, axes), block.local(stored))
    return tile


def _is_proved(read: Term) -> bool:
    """Whether it is always inside a whole tensor that has all its values."""
    is_plain = read.condition.number == 1 and set(read.detail.edges) <= {Edge.INSIDE}
    is_plain &= read.root == read.detail.buffer and not any(index.has_data for index in read.indices)
    return is_plain and is_always_written(tensors_behind(read.root)[0])


def _clamped(block: "Block", read: Term) -> Term:
    """What overhangs is dropped anyway, and elements share a load only if it has no guard."""
    terms, ends = block.terms, [indices.sub(extent, 1) for extent in extents_of(read.root)]
    below = [terms.apply(Kind.MIN, block.local(i), terms.value(end)) for i, end in zip(read.indices, ends, strict=True)]
    return terms.read(read.detail, [terms.apply(Kind.MAX, index, terms.constant(0)) for index in below])
