"""Compute apart the two slices of a product that a map then joins, so that they share a kernel and are never stored.

    t(m, n) += x(m, k) * w(n, k)                    t0(m, n) += x(m, k) * w[0 for N](n, k)
    y(m, n) = f(t[:, 0 for N](m, n),         =>     t1(m, n) += x(m, k) * w[N for N](n, k)
                t[:, N for N](m, n))                y(m, n) = f(t0(m, n), t1(m, n))

The slices go up through one statement at a time: from a map that adds a bias, say, to one that scales the weights.
"""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import copy_choices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import nests_in
from texpr_mlir.dialect.ops import Edge, LetOp, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.structured import GenericOp, Structured, build_part
from texpr_mlir.dialect.traverse import replace, users_of
from texpr_mlir.transforms.edits.bodies import places_of
from texpr_mlir.transforms.edits.rewriting import before, hoist
from texpr_mlir.transforms.products.padding import row_multiple
from texpr_mlir.transforms.products.regions import may_be_product

_MAX_MAPS = 8  # Between the product and its slices, and between those and the map that joins them.

_Slice = list[ViewOp]  # Windows that are all the same.


def slice_products(block: ir.Block) -> None:
    for tensor in [op.result for op in block if isinstance(op, LetOp) and op.level is None]:
        slices = _halves(tensor)
        if slices and _maps_after(slices[0]) & _maps_after(slices[1]) and _gains(tensor, slices, _MAX_MAPS):
            _slice(tensor)


def _halves(tensor: ir.Value) -> list[_Slice]:
    """The two windows by which a tensor is read, if they have one shape, and each takes half of it at most."""
    found: dict[object, _Slice] = {}
    for view in (user for user in users_of(tensor) if isinstance(user, ViewOp)):
        if not view.is_window or any(s.edge is not Edge.INSIDE for s in view.subscripts):
            return []
        key = tuple((poly_of(s.start), s.extent is None or poly_of(s.extent)) for s in view.subscripts)
        found.setdefault(key, []).append(view)
    if len(found) != 2:
        return []
    one, other = (own[0].subscripts for own in found.values())
    axes = [(a, b, n) for a, b, n in zip(one, other, extents_of(tensor), strict=True) if not _is_whole(a, b, n)]
    if len(axes) != 1:
        return []
    [(a, b, extent)] = axes
    if a.extent is None or b.extent is None:
        return list(found.values()) if a.extent is b.extent else []
    return list(found.values()) if same(a.extent, b.extent) and poly_of(a.extent) * 2 == poly_of(extent) else []


def _is_whole(a: Subscript, b: Subscript, extent: ir.Value | int) -> bool:
    return all(s.extent is not None and same(s.start, 0) and same(s.extent, extent) for s in (a, b))


def _maps_after(views: _Slice) -> set[ir.OpView]:
    found, values = set[ir.OpView](), [view.result for view in views]
    for _ in range(_MAX_MAPS):
        readers = [Structured.of(op) for value in values for op in users_of(value) if isinstance(op, GenericOp)]
        readers = [reader for reader in readers if not reader.reduced and reader.op not in found]
        found.update(reader.op for reader in readers)
        values = [reader.output for reader in readers]
    return found


def _writers(tensor: ir.Value, reader: ir.OpView | None = None) -> list[Structured]:
    """Its one map, or a reduction with its start, if all else reads it later: through windows, but for the `reader`."""
    let, accesses = defining_op(tensor), accesses_to(tensor)
    if not isinstance(let, LetOp) or let.level is not None:
        return []
    if not all(isinstance(user, ViewOp | GenericOp) for user in users_of(tensor)):
        return []
    steps, writing = nests_in(let.operation.block), {a.op for a in accesses if a.writes and isinstance(a.op, GenericOp)}
    own = [op for op in steps if op in writing]
    if not own or steps[steps.index(own[0]) :][: len(own)] != own:
        return []
    writers = list(map(Structured.of, own))
    is_plain = all(writer.output == tensor and tensor not in writer.inputs for writer in writers)
    readers = [access for access in accesses if access.op not in own]
    is_plain &= all(a.op in steps[steps.index(own[-1]) :] and not a.writes for a in readers)
    is_plain &= all(a.buffer != tensor or a.op == reader for a in readers) and not any(a.is_gather for a in accesses)
    return writers if is_plain else []


def _gains(tensor: ir.Value, slices: Sequence[_Slice], maps: int, reader: ir.OpView | None = None) -> bool:
    """Whether it comes from a product by maps alone, and the slices of that one's factors start on whole vectors."""
    if not maps or not (writers := _writers(tensor, reader)):
        return False
    if not (last := writers[-1]).reduced:
        wide = [x for x, map_ in places_of(last)[:-1] if map_ == last.maps[-1]]
        return any(_gains(x, slices, maps - 1, last.op) for x in wide)
    starts = [(d, s.start) for views in slices for d, s in zip(last.maps[-1], views[0].subscripts, strict=True)]
    factors = [(x, map_[-1]) for x, map_ in places_of(last)[:-1] if len(map_) > 1]
    rows = [(start, row_multiple(x)) for x, along in factors for d, start in starts if d == along]
    return may_be_product(last) and all(Facts(last.op).is_multiple(*row) for row in rows)


def _slice(tensor: ir.Value) -> None:
    """And then the temporaries that it is made of, where it can."""
    slices, writers = _halves(tensor), _writers(tensor)
    if not slices or not writers or not hoist([x for views in slices for x in views[0].operands], writers[-1].op):
        return
    for views in slices:
        subscripts = views[0].subscripts
        with before(writers[-1].op):
            extents = [s.extent for s in subscripts if s.extent is not None]
            part = build.let(extents, tensor.type.element_type, buffer_name(tensor))
        for writer in writers:
            axes = zip(writer.maps[-1], subscripts, extents_of(tensor), strict=True)
            cuts = {dimension: s for dimension, s, extent in axes if not _is_whole(s, s, extent)}
            with before(writers[-1].op), writer.origin:
                copy_choices(writer.op, build_part(writer, cuts, {tensor: part}).op)
        for view in views:
            replace(view, part)
    sources = dict.fromkeys(x for x in writers[-1].inputs if isinstance(defining_op(x), LetOp))
    for writer in writers:
        writer.op.erase()
    for source in sources:
        _slice(source)
