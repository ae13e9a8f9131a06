"""Translate loops, the statements that leave them, and the turns of rings."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.hints import hinted
from texpr_mlir.dialect.ops import ConsumeOp, DrainOp, ExitOp, Kind, LetOp, ParOp, ProduceOp, Scope, defining_op
from texpr_mlir.dialect.scopes import pars_here
from texpr_mlir.frontend.builder import arithmetic, control, tensors
from texpr_mlir.frontend.builder.scalars import TRUE, Scalar, Symbolic
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions, statements
from texpr_mlir.frontend.translate.frame import Frame, LoopExit
from texpr_mlir.frontend.translate.marks import SCOPES, Marks
from texpr_mlir.frontend.wording import counted, error, listed

_MAX_THREADS, _MAX_CLUSTER = 1024, 8
_ONE_THREAD = (Scope.THREAD, Scope.GRID_THREADS)
_Range = tuple[Poly, Poly, Poly]  # The lower bound, upper bound and step of an index.


def _op_here() -> ir.OpView:
    """The op whose block is being filled."""
    return ir.InsertionPoint.current.block.owner.opview


def scope_here() -> Scope | None:
    """That of the innermost `par`."""
    return next((par.scope for par in pars_here()), None)


def is_clear(f: Frame, flag: Tensor) -> Scalar:
    return arithmetic.logical(f.b, Kind.NOT, tensors.read(f.b, flag))


@contextmanager
def _within(f: Frame, loop: LoopExit) -> Iterator[None]:
    f.loops.append(loop)
    try:
        yield
    finally:
        f.loops.pop()


def _stop_flag(f: Frame, node: tree.Loop | tree.While) -> Tensor | None:
    return control.new_flag(f.b, "stop") if node in f.survey.stoppable else None


def _loop_ranges(f: Frame, node: tree.Loop) -> list[_Range]:
    if len(node.bounds) > 3:
        raise error(node.bounds[3].place, "a loop takes at most `lo:hi:step`")
    first = node.bounds[0]
    if len(node.bounds) == 1:
        extents = first.items if isinstance(first, tree.Group) else [first]
        return [(Poly(0), expressions.extent(f, extent), Poly(1)) for extent in extents]
    lower, upper, *step = (expressions.extent(f, bound) for bound in node.bounds)
    if step == [Poly(0)]:
        raise error(node.bounds[2].place, "the step of a loop cannot be 0")
    return [(lower, upper, step[0] if step else Poly(1))]


def loop(f: Frame, node: tree.Loop, marks: Marks) -> None:
    ranges = _loop_ranges(f, node)
    labels = [name.text for name in node.indices] or ["_"] * len(ranges)
    if len(labels) != len(ranges):
        has = f"{counted(len(ranges), 'extent')} but {counted(len(labels), 'index', 'indices')}"
        raise error(node.indices[0].place, f"this loop has {has}")
    control.check_index_count(f.b, len(labels))
    for position, name in enumerate(node.indices):
        if name.text != "_" and name.text in labels[:position]:
            raise error(name.place, f"this loop already has an index called `{name.text}`")
    # One thread takes all the iterations of an unrolled loop in order, and those of a vectorised one at once.
    is_par = "vectorize" in marks or (node.is_parallel and "unroll" not in marks)
    with ExitStack() as stack, f.scope():
        indices, flag = (_open_par if is_par else _open_seq)(f, node, ranges, labels, marks, stack)
        for name, index in zip(node.indices, indices, strict=False):
            f.bind(name.text, Symbolic(index), "a loop's index")
        with _within(f, LoopExit(node.is_parallel or is_par, flag)):
            statements.block(f, node.body)


def _open_par(
    f: Frame, node: tree.Loop, ranges: Sequence[_Range], labels: Sequence[str], marks: Marks, stack: ExitStack
) -> tuple[list[Poly], Tensor | None]:
    b = f.b
    plain = [lower == 0 and step == 1 for lower, _, step in ranges]
    counts = [r[1] if p else b.algebra.apply(Kind.CDIV, r[1] - r[0], r[2]) for p, r in zip(plain, ranges, strict=True)]
    counters = stack.enter_context(control.par(b, counts, labels, always=True))
    op = _op_here()
    _bind(f, op, marks)
    marks.attach(op, "a `par`")
    flag = control.new_flag(b, "ended") if op.scope in _ONE_THREAD and node in f.survey.stoppable else None
    return [lower + counter * step for counter, (lower, _, step) in zip(counters, ranges, strict=True)], flag


def _bind(f: Frame, op: ParOp, marks: Marks) -> None:
    written = [name for name in SCOPES if marks.take(name)]
    threads, cluster = marks.take("threads"), marks.take("cluster")
    if len(written) > 1 and written != ["grid", "thread"]:
        raise f.b.error(f"a loop has one scope, not {listed(written)}", "only `@grid @thread` go together")
    scope = Scope.GRID_THREADS if len(written) > 1 else Scope[written[0].upper()] if written else None
    if scope is None and cluster is not None:
        scope = Scope.CLUSTER
    if threads is not None and scope not in (Scope.GRID, Scope.GRID_THREADS, Scope.CLUSTER):
        raise f.b.error("`@threads` sizes a block, so it stands beside `@grid` or `@cluster`")
    if cluster is not None and scope not in (Scope.GRID, Scope.CLUSTER):
        raise f.b.error("`@cluster` stands alone, or beside `@grid`")
    if threads is not None and threads not in range(WARP_THREADS, _MAX_THREADS + 1, WARP_THREADS):
        raise f.b.error(f"a block has a multiple of {WARP_THREADS} threads up to {_MAX_THREADS}, not {threads}")
    if cluster is not None and not 1 <= cluster <= _MAX_CLUSTER:
        raise f.b.error(f"a cluster has 1 to {_MAX_CLUSTER} blocks, not {cluster}")
    if scope is not None:
        op.bind_to(scope, threads, cluster)


def _open_seq(
    f: Frame, node: tree.Loop, ranges: Sequence[_Range], labels: Sequence[str], marks: Marks, stack: ExitStack
) -> tuple[list[Poly], Tensor | None]:
    b = f.b
    flag = None if node.is_parallel else _stop_flag(f, node)
    until = _until(f, marks, flag)
    unroll = marks.take_count_or_flag("unroll")
    if unroll and until is not None:
        raise b.error("a loop that can be left early cannot be unrolled")
    indices, op = [], None
    for position, (label, (lower, upper, step)) in enumerate(zip(labels, ranges, strict=True), 1):
        if unroll is not True and unroll and position == len(ranges):
            indices.append(stack.enter_context(_partly_unrolled(f, lower, upper, step, label, unroll)))
            continue
        indices.append(stack.enter_context(control.seq(b, lower, upper, label, step=step, until=until)))
        op = _op_here()
        if unroll is True and len(op.operands):
            set_choice(op, "unroll")
        elif unroll is True:
            op.unroll = True
    marks.attach(op, "a `seq`")
    return indices, flag


def _until(f: Frame, marks: Marks, flag: Tensor | None) -> Tensor | None:
    """`@until(done)` is what a schedule has for `break`."""
    if (mark := marks.raw("until")) is None:
        return flag
    given = expressions.reference(f, mark.arguments[0]) if len(mark.arguments) == 1 else None
    if not isinstance(given, Tensor) or given.extents or given.dtype is not DType.BOOL or flag is not None:
        raise error(mark.place, "`@until` takes a `bool` variable, on a loop with no `break` or `return`")
    given.storage.is_used = True
    return tensors.as_window(f.b, given)


@contextmanager
def _partly_unrolled(f: Frame, lower: Poly, upper: Poly, step: Poly, label: str, copies: int) -> Iterator[Poly]:
    b = f.b
    count = b.algebra.apply(Kind.CDIV, upper - lower, step)
    with (
        control.seq(b, Poly(0), count, f"{label}_first", step=Poly(copies)) as first,
        control.seq(b, Poly(0), Poly(copies), f"{label}_copy") as copy,
        ExitStack() as guard,
    ):
        _op_here().unroll = True
        if b.algebra.apply(Kind.REM, count, Poly(copies)) != 0:
            guard.enter_context(b.inside(scf.IfOp(b.value(b.algebra.apply(Kind.LT, first + copy, count))).then_block))
            guard.callback(scf.YieldOp, [])
        yield lower + (first + copy) * step


def turn(f: Frame, node: tree.Turn, marks: Marks) -> None:
    rings: list[LetOp] = []
    for name in node.rings:
        tensor = expressions.reference(f, name)
        let = defining_op(tensor.buffer) if isinstance(tensor, Tensor) else None
        if not isinstance(let, LetOp) or let.ring is None:
            raise error(name.place, f"`{name.text}` is not a ring", help="declare it with `{shared, ring = 4}`")
        if let in rings or let.ring != (rings or [let])[0].ring:
            raise error(name.place, "rings that go round together must be different tensors with as many slots each")
        rings.append(let)
    buffers = [let.result for let in rings]
    f.b.note_memory(changes=True)
    if node.body is None:
        marks.attach(hinted(DrainOp(buffers)))
        return
    op = ProduceOp(buffers) if node.keyword == "produce" else ConsumeOp(buffers, overlap=marks.take("overlap"))
    marks.attach(op, f"a `{node.keyword}`")
    with f.b.inside(build.with_body(op).body):
        statements.block(f, node.body)
    f.b.note_memory(changes=True)


def repeat(f: Frame, node: tree.While) -> None:
    flag = _stop_flag(f, node)
    test = partial(expressions.scalar, f, node.condition, "a condition")

    def condition() -> Scalar:
        if flag is None:
            return test()
        return control.short_circuit(f.b, Kind.AND, is_clear(f, flag), control.aside(f.b, test))

    with _within(f, LoopExit(False, flag)):
        control.repeat(f.b, condition, partial(statements.block, f, node.body))


def leave(f: Frame) -> None:
    if not f.loops:
        raise f.b.error("`break` is outside any loop")
    if (flag := f.loops[-1].flag) is None or f.loops[-1].is_parallel:
        raise f.b.error("`break` cannot leave a `par`, whose iterations have no order", help="use `if`, or a `seq`")
    tensors.write(f.b, flag, [], TRUE)


def give(f: Frame, node: tree.Return) -> None:
    assert f.results is not None
    if node in f.survey.exits and scope_here() in _ONE_THREAD:
        _end_thread(f, node)
        return
    if any(loop.is_parallel for loop in f.loops):
        raise f.b.error("`return` cannot leave a `par`, whose iterations have no order", help="use `if`, or a `seq`")
    f.results.give(node)
    for flag in filter(None, [f.results.flag, *(loop.flag for loop in f.loops)]):
        tensors.write(f.b, flag, [], TRUE)


def _end_thread(f: Frame, node: tree.Return) -> None:
    if node.values:
        raise f.b.error("this `return` ends a thread, so it cannot give a value")
    if scope_here() is Scope.THREAD:  # A thread of the grid has nothing after its iteration.
        ExitOp()
    for loop in reversed(f.loops):
        if loop.flag is None:
            raise f.b.error("`return` cannot leave a `par` inside a thread's own code", help="use a `seq`")
        tensors.write(f.b, loop.flag, [], TRUE)
        if loop.is_parallel:
            return
