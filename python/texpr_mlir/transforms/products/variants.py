"""Give a region of products a few variants, each with a plan, and the guards by which the stub picks one.

    scf.if aligned(16, a) && ... {
      scf.if cycles(first) <= cycles(second) { ...tiles of 128x256... } else { ...tiles of 128x128, in parts... }
    } else { ...tiles that threads load... }

The plans are those that the cost model finds best over a sample of the sizes that are not literals. Each variant's
region is arranged for its plan: dimensions merge, and tensors are packed or padded where the plan needs it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from texpr_mlir.analysis.expressions import build_poly, evaluate, poly_of
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.ragged import ragged_loops
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices, ops, spelling
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.scopes import is_batch_invariant, target_of
from texpr_mlir.dialect.types import Index, scalar_type
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.choices import journal, steering
from texpr_mlir.transforms.edits.branches import Test, always, chain, compare, conjunction, either
from texpr_mlir.transforms.edits.rewriting import before, hoisted
from texpr_mlir.transforms.products.arrangement import (
    Arrangement,
    Needs,
    arranged,
    needs_of,
    problem_of,
    traits_of,
    with_open_slices,
)
from texpr_mlir.transforms.products.asked_plans import as_asked
from texpr_mlir.transforms.products.costs import (
    Problem,
    cycles,
    most_split_tiles,
    parts_of,
    select,
    suits_clusters,
    tiles_of,
)
from texpr_mlir.transforms.products.factors import place_of
from texpr_mlir.transforms.products.packing import copying
from texpr_mlir.transforms.products.padding import padded_rows, row_multiple
from texpr_mlir.transforms.products.plans import LEAST_TILE, Packing, Plan, candidates
from texpr_mlir.transforms.products.regions import write_kernel
from texpr_mlir.transforms.products.results import Products
from texpr_mlir.transforms.products.sampling import at_sample, samples_for, typical
from texpr_mlir.transforms.products.tiler import Schedule, build_kernel
from texpr_mlir.transforms.terms.algebra import reads_in, totals_in
from texpr_mlir.transforms.terms.tiles import NARROW
from texpr_mlir.transforms.threads.parts import Parts
from texpr_mlir.transforms.tiles.units import Unit

_MAX_VARIANTS = {Unit.WGMMA: 6, Unit.MMA: 3, Unit.SCALAR: 2}  # Besides the one that needs no guard.
_ROW_MULTIPLE = 8
_LEAST_ELEMENTS = 512  # A batch of products with fewer would leave nearly all of each tile empty.
_LEAST_PADDED_TERMS = 2**25  # A smaller product is done before the copies would be.


_PLAIN = Arrangement()


def build_products(products: Products, plainly: Callable[[], None]) -> None:
    """At the insertion point. `plainly` builds the statements as they were, for sizes that are not worth tiles."""
    _Planner(products).build(plainly)


class _Planner:
    def __init__(self, products: Products):
        self._products, self._kernel, self._facts = products, products.region.op, products.region.facts
        self._target, self._traits = target_of(self._kernel), traits_of(products)
        self._problems: dict[Arrangement, Problem[Poly]] = {}
        self._needs: dict[Arrangement, Needs] = {}
        self._built: dict[Poly, Index] = {}
        self._drafts = always()
        plans = as_asked(candidates(self._traits, self._target), self._kernel, self._traits)
        self._is_ragged = bool(ragged_loops(self._kernel))
        if self._is_ragged:
            plans = [plan for plan in plans if plan.cluster == plan.teams == 1]
        self._is_invariant = is_batch_invariant(self._kernel)
        has_workspace = not self._is_ragged and all(map(is_function_of_sizes, products.region.extents.values()))
        if self._is_invariant or not has_workspace:  # The workspace depends on the sizes alone.
            plans = [plan for plan in plans if plan.split == 1 and plan.packing is Packing.NONE]
        if self._is_invariant or not has_workspace or products.sides:  # A total of a factor is no sum of tiles.
            plans = [plan for plan in plans if plan.split_cluster == 1]
        for form in sorted(dict.fromkeys(map(Arrangement.of, plans)), key=lambda form: form.by_threads):
            self._draft(form)
        self._plans = [plan for plan in plans if Arrangement.of(plan) in self._problems]
        is_plain_sum = len(totals_in(products.region.roots)) == self._traits.products and self._traits.overlaps
        if self._is_invariant and not is_plain_sum:  # Only that has one order under all tiles.
            self._plans = list({Arrangement.of(plan): plan for plan in self._selection()[::-1]}.values())

    def _draft(self, form: Arrangement) -> None:
        """Arrange the region, only to look at it."""
        with build.inside(self._drafts.then_block):
            draft = arranged(self._products, form)
        problem, needs = problem_of(draft), needs_of(with_open_slices(draft.products), form) if form.engine else None
        if self._is_ragged:
            with before(self._drafts):
                problem = typical(problem, draft.products.region)
        if isinstance(needs, Needs) and self._is_ragged and needs.limits:
            needs = Declined("its images are ragged")
        if isinstance(needs, Needs) and not self._can_align(needs):
            needs = Declined("the rows of a slice are not multiples of 16 bytes")
        if isinstance(needs, Declined):
            if form == Arrangement(engine=True):
                journal.note(self._kernel, f"the copy engine cannot load the factors in place: {needs.reason}")
        elif not self._is_needless(form, problem):
            self._problems[form] = problem
            self._needs.update({} if needs is None else {form: needs})

    def _is_needless(self, form: Arrangement, problem: Problem[Poly]) -> bool:
        if form.by_threads:
            are_plain = all(place_of(x) for product in self._products.products for x in product.factors.both)
            return Arrangement(engine=True) in self._problems or (are_plain and not self._traits.gathers)
        return form.packing is not Packing.NONE and problem in self._problems.values()

    def _can_align(self, needs: Needs) -> bool:
        lengths = [(poly_of(extents_of(root)[-1]).constant, root) for root in needs.tensors if root not in needs.whole]
        return all((length or 0) % row_multiple(root) == 0 for length, root in lengths)

    # Choosing.

    def _selection(self) -> list[Plan]:
        samples = samples_for(list(self._problems.values()), self._facts)
        widens = any(form.widens for form in self._problems)
        sampled = {form: [at_sample(problem, sample) for sample in samples] for form, problem in self._problems.items()}
        times = {
            plan: [cycles(plan, problem, self._target) for problem in sampled[Arrangement.of(plan)]]
            for plan in self._plans
            if plan.packing is Packing.NONE or not widens  # Weights are narrow to save memory.
            if plan.split_cluster == 1 or suits_clusters(self._problems[Arrangement.of(plan)])
        }
        always = [plan for plan in self._plans if Arrangement.of(plan) == _PLAIN and plan.split == 1]
        return select(times, always, _MAX_VARIANTS[always[0].unit])

    def _forced(self) -> Plan | None:
        if not steering.is_steered() or self._is_invariant:
            return None

        def estimate(plan: Plan) -> Index:
            size_of = partial(evaluate, value_of=lambda leaf: steering.tuned_value(leaf) or 1024, apply=indices.apply)
            return cycles(plan, self._problems[Arrangement.of(plan)].map(size_of), self._target)

        return steering.decide("product", {str(plan): plan for plan in sorted(self._plans, key=estimate)})

    # Guards.

    def _value(self, poly: Poly) -> Index:
        if poly not in self._built:
            self._built[poly] = build_poly(poly, lambda leaf: hoisted(leaf, self._drafts))
        return self._built[poly]

    def _within(self, poly: Poly, low: int, high: int) -> list[Test]:
        value = self._value(poly)
        known = self._facts.interval(value)
        tests = [(Kind.GE, low)] * (known.low < low) + [(Kind.LE, high)] * (known.high > high)
        return [compare(kind, value, bound) for kind, bound in tests]

    def _in_range(self, sizes: Sequence[Poly]) -> list[Test]:
        return [test for size in dict.fromkeys(sizes) for test in self._within(size, 1, CopyEngine.max_extent)]

    def _least_cycles(self, plans: Sequence[Plan]) -> Index:
        problems = [self._problems[Arrangement.of(plan)].map(self._value) for plan in plans]
        return reduce(indices.minimum, map(partial(cycles, target=self._target), plans, problems))

    def _can_run(self, form: Arrangement, *, pads_always: bool) -> list[Test]:
        if form not in self._needs:
            return []
        needs, problem, engine = self._needs[form], self._problems[form], CopyEngine()
        tests: list[Test] = [
            ops.AlignedOp(scalar_type(DType.BOOL), tensor, engine.alignment_bytes).result for tensor in needs.arguments
        ]
        rows = {(poly_of(extents_of(r)[-1]), row_multiple(r), r in needs.whole): None for r in needs.tensors}
        evens = {row: compare(Kind.EQ, indices.rem(self._value(row[0]), row[1]), 0) for row in rows}
        tests += [even for row, even in evens.items() if not row[2]]
        if not pads_always and form.packing is Packing.NONE:
            terms = self._value(problem.batch * problem.rows * problem.columns * problem.passes * problem.depth)
            are_even = conjunction([even for row, even in evens.items() if row[2]])
            tests.append(either(are_even, compare(Kind.GE, terms, _LEAST_PADDED_TERMS)))
        extents = [poly_of(extent) for root in needs.tensors for extent in extents_of(root)]
        tests += self._in_range([*extents, problem.rows, problem.columns, problem.depth])
        across = [indices.cdiv(self._value(size), LEAST_TILE) for size in (problem.rows, problem.columns)]
        tests.append(compare(Kind.LE, indices.product([*across, self._value(problem.batch)]), NARROW))
        return [*tests, *(test for limit in needs.limits for test in self._within(*limit))]

    def _is_worth_tiles(self) -> Test:
        if self._is_ragged:
            return True
        problem, first, region = self._problems[_PLAIN], self._products.first, self._products.region
        extents = {dimension: poly_of(extent) for dimension, extent in region.extents.items()}
        elements = reduce(Poly.__mul__, [extents[d] for d in (*first.rows, *first.columns)])
        tests, is_doubtful = [elements.constant != 0], self._products.batch and not self._is_invariant
        tests += [compare(Kind.GE, self._value(elements), _LEAST_ELEMENTS)] if is_doubtful else []
        gathers = [read for read in reads_in(first.factors.both) if place_of(read) is None]
        if gathers and self._products.block is None:  # With these, a gather finds its place in 32 bits.
            images = [poly_of(extent) for read in gathers for extent in extents_of(read.detail.buffer)]
            tests += self._in_range([*extents.values(), *images, problem.rows, problem.columns, problem.depth])
        return conjunction(tests)

    def _chosen(self) -> list[tuple[list[Plan], Test]]:
        """The plans of each branch, and its condition."""
        forced, (last_resort, *others) = self._forced(), self._selection()
        if forced is not None:
            return [
                ([forced], conjunction(self._can_run(Arrangement.of(forced), pads_always=True))),
                ([last_resort], True),
            ]
        branches, groups = [], dict[Arrangement, list[Plan]]()
        # A plan that needs workspace comes first, so that its own guard says at which sizes it does.
        for plan in sorted([*others, last_resort], key=lambda plan: plan.split == 1):
            groups.setdefault(Arrangement.of(plan), []).append(plan)
        # Under `@invariant` no size decides. Its plans neither split nor pack.
        costs = {form: self._least_cycles(plans) for form, plans in groups.items() if not self._is_invariant}
        # With plain operands as they lie, the last resort never does better than a plan for aligned rows.
        is_plain = not self._traits.gathers and last_resort.unit is not Unit.SCALAR
        for form, plans in sorted(groups.items(), key=lambda item: item[0] == _PLAIN):
            if form == _PLAIN:
                branches.append((plans, True))
                continue
            beaten = {form, *[_PLAIN] * (form.by_threads or (is_plain and form.packing is Packing.NONE))}
            wins = [compare(Kind.LE, costs[form], cost) for other, cost in costs.items() if other not in beaten]
            wins.append(self._may_split(plans[-1]))
            branches.append((plans, conjunction([*self._can_run(form, pads_always=self._is_invariant), *wins])))
        return branches

    # Building.

    def build(self, plainly: Callable[[], None]) -> None:
        if (worth_tiles := self._is_worth_tiles()) is False:
            journal.note(self._kernel, "the product is not tiled, because its matrices are too small")
        branches = [] if worth_tiles is False else self._chosen()
        picks = {plan: self._wins(plan, plans[n + 1 :]) for plans, _ in branches for n, plan in enumerate(plans)}
        for is_tiled in chain([(worth_tiles, True), (True, False)]):
            if not is_tiled:
                plainly()
            for plans in chain([(test, plans) for plans, test in branches]) if is_tiled else ():
                self._build_arranged(plans, picks)
        self._drafts.erase()

    def _wins(self, plan: Plan, later: Sequence[Plan]) -> Test:
        wins = not later or compare(Kind.LE, self._least_cycles([plan]), self._least_cycles(later))
        # Tuning at run time may overrule a preference, and finds no workspace but what the guards ask for.
        if plan.split > 1:
            return spelling.call(conjunction([wins, not later or self._may_split(plan)]), "splits")
        return wins if isinstance(wins, bool) else spelling.call(build.elemwise(Kind.PREFER, wins), "wins")

    def _may_split(self, plan: Plan) -> Test:
        problem = self._problems[Arrangement.of(plan)].map(self._value)
        return plan.split == 1 or compare(Kind.LE, tiles_of(plan, problem), most_split_tiles(plan, self._target))

    def _build_arranged(self, plans: Sequence[Plan], picks: Mapping[Plan, Test]) -> None:
        form = Arrangement.of(plans[0])
        with copying(arranged(self._products, form)) as packed:
            products = with_open_slices(packed) if form.engine else packed
            needs = needs_of(products, form) if form.engine else None
            roots = [root for root in needs.tensors if root in needs.whole] if isinstance(needs, Needs) else []
            with padded_rows(products.region, roots) as region:
                for plan in chain([(picks[plan], plan) for plan in plans]):
                    journal.note(self._kernel, f"a variant of the product has the plan `{plan}`")
                    _build_plan(Products(region), plan, list(picks))


def _build_plan(products: Products, plan: Plan, variants: Sequence[Plan]) -> None:
    region, first = products.region, products.first
    spanned = {first.row: plan.tile.rows, first.column: plan.tile.columns}
    order = [*([first.column, first.row] if plan.transposed else spanned), first.depth]
    lengths = {dimension: (spanned | {first.depth: plan.tile.depth})[dimension] for dimension in order}
    whole = {first.column} if products.reduces_rows else set()
    # Neighbouring blocks share their operands, so a whole row leaves its place to the next dimension of the columns.
    last = [first.row, max(set(first.columns) - {first.column}, default=first.column) if whole else first.column]
    grid = (*(d for d in products.outer if d not in (*spanned, *last)), *last)
    whole |= {first.depth} if products.block and products.block <= plan.tile.depth else set()
    marks = {"pipeline": plan.slots, "teams": plan.teams} | ({"resident": plan.resident} if plan.resident > 1 else {})
    marks["split"] = plan.split_cluster
    if plan.slots == 1 or any(other.engine for other in variants):  # Else aligned tensors still want a copy.
        marks["variants"] = 1
    if any(other.cluster > 1 for other in variants):  # All are then written alike.
        marks["share"] = plan.cluster
    names = {first.row: "row", first.column: "column", first.depth: "k"} | dict.fromkeys(products.blocks, "group")
    schedule = Schedule(grid, lengths, frozenset(whole), names, plan.unit, plan.threads, marks, plan.widens)
    if plan.split == 1:
        build_kernel(region, schedule)
        return
    extents, shared = region.extents, max(products.blocks, default=first.depth)
    tiles = indices.product(indices.cdiv(extents[d], spanned.get(d, 1)) for d in grid)
    passes, depth = products.passes_and_depth
    count = parts_of(
        plan, tiles, indices.cdiv(build_poly(depth), plan.tile.depth), build_poly(passes), target_of(region.op)
    )
    outer = {dimension: extents[dimension] for dimension in products.outer}
    *_, along = outer  # With whole vectors in each row, the copy engine can store the sums, and threads load them so.
    padded = outer | {along: indices.mul(indices.cdiv(outer[along], _ROW_MULTIPLE), _ROW_MULTIPLE)}
    parts = Parts(region.reader, [*products.sums, *products.sides], padded, count, count, are_alike=True)
    build_kernel(region, replace(schedule, grid=(shared, *grid)), parts)
    flow = parts.combined(region.stores, outer)
    write_kernel(region.terms, dict(enumerate(flow.extents)), flow.stores)
