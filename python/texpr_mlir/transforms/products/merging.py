"""Make one dimension of several that lie side by side in memory, so that tiles run across their edges.

                                                  %xs = texpr.alias %x (%B * %S, %K)
                                                  %ys = texpr.alias %y (%B * %S, %N)
    t(b, s, n) += x(b, s, k) * w(n, k)      =>    t(m, n) += xs(m, k) * w(n, k)
    y(b, s, n) = t(b, s, n) + p(s, n)             ys(m, n) = t(m, n) + p(m % S, n)

The tensors that the kernel writes and the factors that are plain operands decide what can merge. Any other read
becomes a gather if it must.
"""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.analysis.contractions import Contraction, contractions_in
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.ops import KernelOp, Subscript
from texpr_mlir.dialect.structured import Map, Structured, build_structured, structured_in
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.bodies import Place, compute, index_of, places_of, replace_statement
from texpr_mlir.transforms.edits.kernels import own_buffers
from texpr_mlir.transforms.edits.rewriting import before

Run = tuple[int, ...]  # Dimensions, the slowest first.


def is_run_of(place: Place, run: Run) -> bool:
    """Whether the dimensions index neighbouring axes of the tensor, in this order, and each takes all of its axis."""
    buffer, map_ = place
    if len(run) < 2 or not set(run) & set(map_):
        return True
    if not set(run) <= set(map_) or len(windows_over(buffer)) > 1:
        return False
    whole = whole_axes(buffer)
    axes = [whole[map_.index(dimension)] for dimension in run]
    return axes[0] is not None and axes == list(range(axes[0], axes[0] + len(run)))


def written_places(kernel: KernelOp) -> list[Place]:
    own = own_buffers(kernel)
    return [places_of(statement)[-1] for statement in structured_in(kernel) if statement.output not in own]


def factor_places(products: Sequence[Contraction]) -> list[Place]:
    plain = [(p, factor.position) for p in products for factor in (p.left, p.right) if factor.position is not None]
    return [places_of(product.statement)[position] for product, position in plain]


def _giving_extents(product: Contraction) -> list[Place]:
    """Inputs of computed factors that must stay operands, since no other runs along some reduced dimension."""
    missing, found = set(product.statement.reduced).difference(*(m for _, m in factor_places([product]))), []
    for buffer, map_ in places_of(product.statement)[:-1]:
        if missing.intersection(map_):
            found.append((buffer, map_))
            missing.difference_update(map_)
    return found


def longest_run(anchor: int, among: Sequence[int], places: Sequence[Place]) -> Run:
    run: Run = (anchor,)
    while True:
        longer = [r for d in among if d not in run for r in ((d, *run), (*run, d))]
        if (found := next((r for r in longer if all(is_run_of(place, r) for place in places)), None)) is None:
            return run
        run = found


def merge_dimensions(kernel: KernelOp, *, depths: bool) -> None:
    products = contractions_in(kernel)
    first, places = products[0], [*written_places(kernel), *factor_places(products)]
    places += [place for product in products for place in _giving_extents(product)]
    runs = [longest_run(first.row, first.rows[::-1], places), longest_run(first.column, first.columns[::-1], places)]
    if depths and factor_places(products):
        run = longest_run(first.depth, first.depths[::-1], places)
        # A statement takes the extent of each dimension from an operand.
        runs += [run] * all(any(set(run) <= set(map_) for _, map_ in factor_places([p])) for p in products)
    if any(len(run) > 1 for run in runs):
        merged = {dimension for run in runs for dimension in run}
        runs += [(dimension,) for dimension in range(first.statement.rank) if dimension not in merged]
        _Merger(kernel, sorted(runs, key=max), first.statement.extents).rewrite()


class _Merger:
    def __init__(self, kernel: KernelOp, runs: list[Run], extents: list[Index]):
        self._kernel, self._runs, self._extents, self._own = kernel, runs, extents, own_buffers(kernel)
        self._numbers = {dimension: number for number, run in enumerate(runs) for dimension in run}
        with before(kernel):
            self._lengths = [indices.product(extents[dimension] for dimension in run) for run in runs]
        self._merged: dict[Place, Place] = {}

    def rewrite(self) -> None:
        for statement in structured_in(self._kernel):
            replace_statement(statement, lambda old=statement: self._statement(old))  # type: ignore[misc]
        erase_unused(self._kernel)

    def _map(self, map_: Map) -> Map:
        return tuple(dict.fromkeys(self._numbers[dimension] for dimension in map_[::-1]))[::-1]

    def _place(self, place: Place) -> Place | None:
        buffer, map_ = place
        if buffer not in self._own and not all(is_run_of(place, run) for run in self._runs):
            return None
        if place not in self._merged:
            merged = self._map(map_)
            if buffer in self._own:
                with before(self._kernel.body.operations[0]):
                    buffer = build.let([self._lengths[n] for n in merged], buffer.type.element_type, name_of(buffer))
            elif len(merged) < len(map_):
                with before(self._kernel):
                    buffer = self._alias(buffer, map_)
            self._merged[place] = buffer, merged
        return self._merged[place]

    def _alias(self, buffer: ir.Value, map_: Map) -> ir.Value:
        root, views = root_of(buffer), windows_over(buffer)
        limits, dimensions = extents_of(root), iter(map_)
        axes: list[tuple[Index, Subscript]] = []
        for limit, cut in zip(limits, views[0].subscripts if views else [Subscript(0, n) for n in limits], strict=True):
            number = None if cut.extent is None else self._numbers[dimension := next(dimensions)]
            if number is None or len(self._runs[number]) == 1:
                axes.append((limit, cut))
            elif dimension == self._runs[number][0]:
                axes.append((self._lengths[number], Subscript(0, self._lengths[number])))
        whole = build.alias(root, [limit for limit, _ in axes])
        return build.window(whole, [cut for _, cut in axes], views[0].pad) if views else whole

    def _statement(self, old: Structured) -> Structured:
        places = [self._place(place) for place in places_of(old)]
        kept = [place for place in places if place is not None]

        def body(elements: list[ir.Value]) -> ir.Value:
            digits: dict[int, Index] = {}

            def index_at(dimension: int) -> Index:
                if dimension not in digits:
                    run, rest = self._runs[self._numbers[dimension]], index_of(self._numbers[dimension])
                    for d in run[:0:-1]:
                        digits[d], rest = indices.rem(rest, self._extents[d]), indices.div(rest, self._extents[d])
                    digits[run[0]] = rest
                return digits[dimension]

            given = iter(elements)
            known = {
                argument: next(given) if place else build.read(buffer, [index_at(d) for d in map_])
                for argument, place, (buffer, map_) in zip(old.body.arguments, places, places_of(old), strict=True)
            }
            return compute(old, old.yielded, known, index_at)

        return build_structured([buffer for buffer, _ in kept], [map_ for _, map_ in kept], body)
