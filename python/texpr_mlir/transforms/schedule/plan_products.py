"""Give each kernel of products a few variants, each with a plan, and the guards by which the stub picks one.

                          scf.if aligned(16, a) && ... {
                            scf.if cycles(first) <= cycles(second) {
    texpr.kernel   =>         texpr.kernel {texpr.plan = "wgmma 128x256x64 threads=256 engine=1"}
                            } else { texpr.kernel {texpr.plan = "wgmma 128x128x64 threads=256 engine=1 split=128"} }
                          } else { texpr.kernel {texpr.plan = "wgmma 128x128x64 threads=256 slots=1"} }

The plans are those that the cost model finds best over a sample of the sizes that are not literals. Each variant's
kernel is arranged for its plan: dimensions merge, and tensors are packed or padded where the plan needs it.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.contractions import as_matrix_product, contractions_in
from texpr_mlir.analysis.expressions import build_poly, evaluate, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices, ops
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import KernelOp, Kind
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import erase_unused, move, nested
from texpr_mlir.dialect.types import Index, scalar_type
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.choices import journal, steering
from texpr_mlir.transforms.edits.branches import Test, always, chain, compare, conjunction, dissolve, either
from texpr_mlir.transforms.edits.kernels import expand_kernel
from texpr_mlir.transforms.edits.rewriting import before, hoisted
from texpr_mlir.transforms.products.arrangement import Form, Needs, arrange, needs_of, problem_of, traits_of
from texpr_mlir.transforms.products.asked_plans import as_asked
from texpr_mlir.transforms.products.costs import Problem, cycles, most_split_tiles, select, tiles_of
from texpr_mlir.transforms.products.factors import widen_factors
from texpr_mlir.transforms.products.padding import pad_rows, row_multiple
from texpr_mlir.transforms.products.sampling import at_sample, samples_for
from texpr_mlir.transforms.tiles.feeds import set_plan
from texpr_mlir.transforms.tiles.plans import LEAST_TILE, MAX_PLANNED_TILES, Packing, Plan, Unit, candidates

_MAX_VARIANTS = {Unit.WGMMA: 6, Unit.MMA: 3, Unit.SCALAR: 2}  # Besides the one that needs no guard.
_LEAST_ELEMENTS = 512  # A batch of products with fewer would leave nearly all of each tile empty.
_LEAST_PADDED_TERMS = 2**25  # A smaller product is done before the copies would be.


def plan_products(function: func.FuncOp) -> None:
    kernels = [kernel for kernel in nested(function, KernelOp) if any(map(as_matrix_product, structured_in(kernel)))]
    for kernel in kernels:
        widen_factors(kernel)
        _Planner(kernel).rewrite()
    if kernels:
        erase_unused(function)


_PLAIN = Form()


class _Planner:
    def __init__(self, kernel: KernelOp):
        self._kernel, self._target, self._facts = kernel, target_of(kernel), Facts(kernel)
        self._problems: dict[Form, Problem[Poly]] = {}
        self._needs: dict[Form, Needs] = {}
        self._built: dict[Poly, Index] = {}
        with before(kernel):
            self._drafts = always()
        plans = as_asked(candidates(traits := traits_of(kernel), self._target), kernel, traits)
        extents = [extent for statement in structured_in(kernel) for extent in statement.extents]
        if not all(isinstance(extent, int) or is_function_of_sizes(extent) for extent in extents):  # As workspace is.
            plans = [plan for plan in plans if plan.split == 1 and plan.packing is Packing.NONE]
        for form in sorted(dict.fromkeys(map(Form.of, plans)), key=lambda form: form.by_threads):
            self._draft(form)
        self._plans = [plan for plan in plans if Form.of(plan) in self._problems]

    def _draft(self, form: Form) -> None:
        """Arrange a copy of the kernel, only to look at it."""
        with build.inside(self._drafts.then_block), self._kernel.location:
            draft = self._arranged(form, always().then_block)
        problem, needs = problem_of(draft), needs_of(draft, form) if form.engine else None
        if isinstance(needs, Needs) and not self._can_align(needs):
            needs = Declined("the rows of a slice are not multiples of 16 bytes")
        if isinstance(needs, Declined):
            if form == Form(engine=True):
                journal.note(self._kernel, f"the copy engine cannot load the factors in place: {needs.reason}")
        elif not self._is_needless(form, problem):
            self._problems[form] = problem
            self._needs.update({} if needs is None else {form: needs})

    def _is_needless(self, form: Form, problem: Problem[Poly]) -> bool:
        if form.by_threads:
            return Form(engine=True) in self._problems
        return form.packing is not Packing.NONE and problem in self._problems.values()

    def _can_align(self, needs: Needs) -> bool:
        lengths = [(poly_of(extents_of(root)[-1]).constant, root) for root in needs.tensors if root not in needs.whole]
        return all((length or 0) % row_multiple(root) == 0 for length, root in lengths)

    def _arranged(self, form: Form, block: ir.Block) -> KernelOp:
        with build.inside(block):
            kernel = clone(self._kernel, {})
        arrange(kernel, form)
        return kernel

    # Choosing.

    def _selection(self) -> list[Plan]:
        samples = samples_for(list(self._problems.values()), self._facts)
        sampled = {form: [at_sample(problem, sample) for sample in samples] for form, problem in self._problems.items()}
        times = {
            plan: [cycles(plan, problem, self._target) for problem in sampled[Form.of(plan)]] for plan in self._plans
        }
        always = [plan for plan in self._plans if Form.of(plan) == _PLAIN and plan.split == 1]
        return select(times, always, _MAX_VARIANTS[always[0].unit])

    def _forced(self) -> Plan | None:
        if not steering.is_steered():
            return None

        def estimate(plan: Plan) -> Index:
            size_of = partial(evaluate, value_of=lambda leaf: steering.tuned_value(leaf) or 1024, apply=indices.apply)
            return cycles(plan, self._problems[Form.of(plan)].map(size_of), self._target)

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
        problems = [self._problems[Form.of(plan)].map(self._value) for plan in plans]
        return reduce(indices.minimum, map(partial(cycles, target=self._target), plans, problems))

    def _can_run(self, form: Form, *, pads_always: bool) -> list[Test]:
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
        tests.append(compare(Kind.LE, indices.product([*across, self._value(problem.batch)]), MAX_PLANNED_TILES))
        return [*tests, *(test for limit in needs.limits for test in self._within(*limit))]

    def _is_worth_tiles(self) -> Test:
        problem, first = self._problems[_PLAIN], contractions_in(self._kernel)[0]
        extents = list(map(poly_of, first.statement.extents))
        elements = reduce(Poly.__mul__, [extents[d] for d in (*first.rows, *first.columns)])
        tests = [elements.constant != 0]
        tests += [compare(Kind.GE, self._value(elements), _LEAST_ELEMENTS)] if first.has_batch else []
        if first.statement.gathers:  # With these, a gather finds its place in 32 bits.
            images = [poly_of(extent) for read in first.statement.gathers for extent in extents_of(read.base)]
            tests += self._in_range([*extents, *images, problem.rows, problem.columns, problem.depth])
        return conjunction(tests)

    def _chosen(self) -> list[tuple[list[Plan], Test]]:
        """The plans of each branch, and its condition."""
        forced, (last_resort, *others) = self._forced(), self._selection()
        if forced is not None:
            return [([forced], conjunction(self._can_run(Form.of(forced), pads_always=True))), ([last_resort], True)]
        branches, groups = [], dict[Form, list[Plan]]()
        # A plan that needs workspace comes first, so that its own guard says at which sizes it does.
        for plan in sorted([*others, last_resort], key=lambda plan: plan.split == 1):
            groups.setdefault(Form.of(plan), []).append(plan)
        costs = {form: self._least_cycles(plans) for form, plans in groups.items()}
        # With plain operands as they lie, the last resort never does better than a plan for aligned rows.
        is_plain = not traits_of(self._kernel).gathers and last_resort.unit is not Unit.SCALAR
        for form, plans in sorted(groups.items(), key=lambda item: item[0] == _PLAIN):
            if form == _PLAIN:
                branches.append((plans, True))
                continue
            beaten = {form, *[_PLAIN] * (form.by_threads or (is_plain and form.packing is Packing.NONE))}
            wins = [compare(Kind.LE, costs[form], cost) for other, cost in costs.items() if other not in beaten]
            wins.append(self._may_split(plans[-1]))
            branches.append((plans, conjunction([*self._can_run(form, pads_always=False), *wins])))
        return branches

    # Building.

    def rewrite(self) -> None:
        kernel = self._kernel
        with before(kernel):
            worth_tiles = self._is_worth_tiles()
            if worth_tiles is False:
                journal.note(kernel, "the product is not tiled, because its matrices are too small")
            else:
                branches = self._chosen()
                picks = {
                    plan: self._wins(plan, plans[n + 1 :]) for plans, _ in branches for n, plan in enumerate(plans)
                }
                holder = build.branch(indices.all_of([] if worth_tiles is True else [worth_tiles]), has_else=True)
                self._branches(holder.then_block, branches, picks)
        self._drafts.erase()
        if worth_tiles is True:
            dissolve(holder)
            kernel.erase()
            return
        if worth_tiles is not False:
            move([kernel], holder.else_block)
        if worth_tiles is False or contractions_in(kernel)[0].has_batch:
            set_plan(kernel, None)
        else:  # Only empty or vast images are left, for which the plain loops will do.
            expand_kernel(kernel)

    def _wins(self, plan: Plan, later: Sequence[Plan]) -> Test:
        wins = not later or compare(Kind.LE, self._least_cycles([plan]), self._least_cycles(later))
        # Tuning at run time may overrule a preference, and finds no workspace but what the guards ask for.
        if plan.split > 1:
            return conjunction([wins, not later or self._may_split(plan)])
        return wins if isinstance(wins, bool) else build.elemwise(Kind.PREFER, wins)

    def _may_split(self, plan: Plan) -> Test:
        problem = self._problems[Form.of(plan)].map(self._value)
        return plan.split == 1 or compare(Kind.LE, tiles_of(plan, problem), most_split_tiles(plan, self._target))

    def _branches(
        self, block: ir.Block, branches: Sequence[tuple[list[Plan], Test]], picks: Mapping[Plan, Test]
    ) -> None:
        for (plans, _), inner in zip(branches, chain(block, [test for _, test in branches]), strict=True):
            if inner is None:
                continue
            kernel = self._arranged(Form.of(plans[0]), inner)
            if plans[0].engine and isinstance(needs := needs_of(kernel, Form.of(plans[0])), Needs):
                for root in filter(needs.whole.__contains__, needs.tensors):
                    pad_rows(kernel, root)
            with before(kernel):
                holder = always()
            tests = [*(picks[plan] for plan in plans[:-1]), True]
            for plan, home in zip(plans, chain(holder.then_block, tests), strict=True):
                if home is not None:
                    with build.inside(home):
                        set_plan(clone(kernel, {}), plan)
            kernel.erase()
            dissolve(holder)
