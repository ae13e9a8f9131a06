"""Copy narrow elements 16 bytes at a time between rows that start at any address, as a padded copy's do.

A thread stores one aligned vector of the target. It loads the two aligned vectors of the source that cover it, and
shifts them into place. Near the ends of a row, where those would reach beyond the copy, it takes single elements.
"""

from functools import partial

from mlir import ir

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import edges_over, extents_of, root_of, windows_over
from texpr_mlir.dialect.ops import Edge, Kind, Scope, Subscript
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.dialect.structured import build_copy, build_structured
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.terms.algebra import Form
from texpr_mlir.transforms.terms.reading import Flow, can_fault, place_in_root
from texpr_mlir.transforms.terms.tiles import THREADS, within_domain
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.threads.chunks import row_start


def is_copy_of_rows(flow: Flow) -> bool:
    """Whether all that it does is to copy elements of under 4 bytes to the same indices of another tensor."""
    [store, *others], terms = flow.stores, flow.terms
    read, point = store.term, [terms.index(dimension) for dimension in flow.outer]
    if others or len(point) < 2 or read.kind is not Form.READ or read.dtype.size_bytes > 2 or can_fault(read):
        return False
    if list(read.indices) != point or store.dimensions != tuple(flow.outer) or terms.plain_axes(read) is None:
        return False
    buffers = read.detail.buffer, store.target
    is_in_place = all(place_in_root(buffer, point, terms)[1] == tuple(map(terms.poly, point)) for buffer in buffers)
    is_whole = all(len(list(windows_over(buffer))) <= 1 and not strides_of(root_of(buffer)) for buffer in buffers)
    return is_in_place and is_whole and not edges_over(store.target) and read.root != root_of(store.target)


def build_shifted_copy(flow: Flow, *, has_even_target: bool) -> None:
    """Both tensors are aligned. The rows of an even target are a whole number of vectors."""
    [store] = flow.stores
    source, target, length = store.term.root, root_of(store.target), VECTOR_BYTES // store.term.dtype.size_bytes
    flat_source = build.alias(source, [indices.product(extents_of(source))])
    limits = list(map(indices.minimum, extents_of(store.term.detail.buffer), extents_of(source)))
    vectors = indices.cdiv(indices.add(flow.extents[-1], 0 if has_even_target else length - 1), length)
    extents = [*flow.extents[:-1], vectors]
    par = build.par(extents, [f"i{dimension}" for dimension in flow.outer], Scope.GRID_THREADS, THREADS)
    with ir.InsertionPoint(par.body):
        *row, number = par.indices
        lead = 0 if has_even_target else indices.rem(row_start(row, extents_of(target)), length)
        column = indices.sub(indices.mul(number, length), lead)
        first = indices.add(row_start(row, extents_of(source)), column)
        shift = indices.rem(first, length)
        end = indices.add(indices.sub(column, shift), 2 * length)
        tests = [(Kind.GE, column, shift), (Kind.LE, end, indices.minimum(limits[-1], flow.extents[-1]))]
        tests += [(Kind.LT, index, limit) for index, limit in zip(row, limits, strict=False)]
        branch = build.branch(indices.all_of([build.elemwise(*test) for test in tests]), has_else=True)
        with build.inside(branch.then_block):
            cover = build.window(flat_source, [Subscript(indices.mul(indices.div(first, length), length), 2 * length)])
            build_copy(_shifted(cover, shift, length), build.window(target, [*row, Subscript(column, length)]))
        with build.inside(branch.else_block):
            cuts = dict(enumerate([*map(Subscript, row), Subscript(column, length, Edge.PAD)]))
            Part(flow.terms, cuts, {}).store(within_domain(flow, cuts, may_precede=not has_even_target).stores[0])


def _shifted(cover: ir.Value, shift: Index, length: int) -> ir.Value:
    """Registers have no index at run time, so each bit of the shift chooses between two sets of them."""
    type_ = cover.type.element_type
    build_copy(cover, held := build.let([2 * length], type_, "cover"))
    for step in (2**power for power in reversed(range(length.bit_length() - 1))):
        moves, count = build.elemwise(Kind.GE, indices.rem(shift, 2 * step), step), length + step - 1
        choices = [build.window(held, [Subscript(start, count)]) for start in (step, 0)]
        held = build.let([count], type_, "shifted")
        build_structured([*choices, held], [(0,)] * 3, partial(_choice, moves))
    return held


def _choice(condition: ir.Value, elements: list[ir.Value]) -> ir.Value:
    return build.elemwise(Kind.SELECT, condition, *elements[:2])
