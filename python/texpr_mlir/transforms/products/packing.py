"""Copy tensors of a contraction to the workspace, in the order in which its dimensions can all merge.

                                                  xs(a, b, e, f) = x(a, e, b, f)
    t(a, b, c) += x(a, e, b, f) * y(c, e, f)  =>  t(a, b, c) += xs(a, b, e, f) * y(c, e, f)

A factor that is computed is stored, and the images of a convolution get their channels last. A tensor that is in
order already stays where it is. The copies are kernels of their own, around the product's.
"""

from collections.abc import Callable, Sequence

from mlir import ir

from texpr_mlir.analysis.contractions import Contraction, Factor, contractions_in
from texpr_mlir.analysis.expressions import Dimension, leaves, poly_of
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import KernelOp, ViewOp
from texpr_mlir.dialect.structured import Map, Structured, build_structured, structured_in
from texpr_mlir.dialect.traverse import replace
from texpr_mlir.transforms.edits.bodies import (
    Place,
    index_of,
    load_values,
    name_of_value,
    places_of,
    replace_statement,
    store_value,
)
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.merging import Run, factor_places, is_run_of, longest_run, written_places


def as_kernel(build_statement: Callable[[], object]) -> KernelOp:
    kernel = build.with_body(KernelOp())
    with ir.InsertionPoint(kernel.body):
        build_statement()
    return kernel


def _copy(source: Place, target: Place) -> KernelOp:
    order = target[1]
    maps = [tuple(map(order.index, map_)) for map_ in (source[1], order)]
    return as_kernel(lambda: build_structured([source[0], target[0]], maps, lambda elements: elements[0]))


def channel_of(product: Contraction, factor: Factor) -> tuple[int, int] | None:
    """For a factor that reads a convolution's patches: the axis of the images that is a depth, and that dimension."""
    if factor.read is None or factor.read.base != root_of(factor.read.base):
        return None
    subscripts = [poly_of(subscript.start) for subscript in factor.read.subscripts]
    if not all(isinstance(leaf, Dimension | ir.BlockArgument) for index in subscripts for leaf in leaves(index)):
        return None
    bare = [(n, d) for n, index in enumerate(subscripts) for d in product.depths if index == Poly.atom(Dimension(d))]
    return bare[0] if len(bare) == 1 and len(subscripts) > 2 else None


def _own_order(product: Contraction, factor: Factor, dimensions: Sequence[int]) -> Run:
    """As they lie in the factor's tensor."""
    order = dimensions if factor.position is None else product.statement.maps[factor.position]
    return tuple(dimension for dimension in order if dimension in dimensions)


def pack_results(kernel: KernelOp) -> None:
    first = contractions_in(kernel)[0]
    runs = _own_order(first, first.left, first.rows), _own_order(first, first.right, first.columns)
    for buffer, map_ in written_places(kernel):
        has_columns_last = runs[1][-1] == map_[-1] or runs[1][-1] not in map_
        if has_columns_last and all(is_run_of((buffer, map_), run) for run in runs):
            continue
        spanned = [dimension for run in runs for dimension in run if dimension in map_]
        order = (*(dimension for dimension in map_ if dimension not in spanned), *spanned)
        with before(kernel):
            packed = _temporary(first.statement, order, buffer, buffer_name(buffer))
            if any(buffer in s.inputs or (s.output == buffer and s.reads_output) for s in structured_in(kernel)):
                _copy((buffer, map_), packed)
            _copy(packed, (buffer, map_)).move_after(kernel)
        for statement in structured_in(kernel):
            if buffer in statement.operands:
                _substitute(statement, buffer, packed)


def _temporary(statement: Structured, order: Map, like: ir.Value, name: str) -> Place:
    extents, type_ = statement.extents, getattr(like.type, "element_type", like.type)
    return build.let([extents[dimension] for dimension in order], type_, f"{name}_packed"), order


def _substitute(statement: Structured, buffer: ir.Value, place: Place) -> None:
    operands, maps = zip(*(place if old[0] == buffer else old for old in places_of(statement)), strict=True)

    def body(elements: list[ir.Value]) -> ir.Value:
        return statement.evaluate(elements, index_of)

    replace_statement(statement, lambda: build_structured(operands, maps, body))


def pack_factors(kernel: KernelOp, *, transposes: bool) -> None:
    """`transposes` says that the unit takes a factor whose contiguous dimension is no depth."""
    products, written = contractions_in(kernel), written_places(kernel)
    first = products[0]
    last = {dimension: n for _, map_ in written for n, dimension in enumerate(map_)}
    runs = [
        longest_run(max(own, key=lambda d: last.get(d, d)), own[::-1], written) for own in (first.rows, first.columns)
    ]
    channels = [found for factor in (first.left, first.right) if (found := channel_of(first, factor))]
    depths = _depth_order(first, channels[0][1] if channels else None)
    packed: dict[Place | None, Place] = {}
    for product in products:
        sources, own = {}, places_of(product.statement)
        for factor, run in zip((product.left, product.right), runs, strict=True):
            plain = None if factor.position is None else own[factor.position]
            lasts = {depths[-1], *[run[-1]] * transposes}
            if (channel := channel_of(product, factor)) is not None and factor.read is not None:
                _put_channels_last(kernel, factor.read, channel[0])
            elif plain is None or not _is_in_order(plain, [run, depths[-1:] if channels else depths], lasts):
                order = (*sorted(factor.dimensions - {*run, *depths}), *run, *depths)
                sources[factor.value] = packed.get(plain) or _store(kernel, product, factor, order)
                packed.update({} if plain is None else {plain: sources[factor.value]})
        if sources:
            load_values(product.statement, sources)


def _depth_order(product: Contraction, channel: int | None) -> Run:
    """That of the factor with the most dimensions, of those that could then stay where they are."""
    orders = [
        (is_run_of(place, run := tuple(d for d in place[1] if d in product.depths)), len(place[1]), run)
        for place in factor_places([product])
    ]
    order = max(orders)[2] if orders else product.depths
    return tuple(sorted(order, key=lambda dimension: dimension == channel))


def _is_in_order(place: Place, runs: Sequence[Run], lasts: set[int]) -> bool:
    buffer, map_ = place
    whole = whole_axes(buffer)
    is_dense = None not in whole and whole[-1] == root_of(buffer).type.rank - 1
    return is_dense and map_[-1] in lasts and all(is_run_of(place, run) for run in runs)


def _store(kernel: KernelOp, product: Contraction, factor: Factor, order: Map) -> Place:
    statement = product.statement
    with before(kernel), statement.op.location:
        target = _temporary(statement, order, factor.value, name_of_value(statement, factor.value))
        as_kernel(lambda: store_value(statement, factor.value, target))
    return target


def _put_channels_last(kernel: KernelOp, read: ViewOp, axis: int) -> None:
    images, subscripts = read.base, read.subscripts
    order = (*(n for n in range(len(subscripts)) if n != axis), axis)
    if axis != len(subscripts) - 1:
        with before(kernel):
            extents = extents_of(images)
            packed = build.let([extents[n] for n in order], images.type.element_type, f"{buffer_name(images)}_packed")
            _copy((images, tuple(range(len(order)))), (packed, order))
        with before(read):
            replace(read, build.read(packed, [subscripts[n] for n in order], read.pad))
