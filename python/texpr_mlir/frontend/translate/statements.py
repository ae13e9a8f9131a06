"""Translate blocks and the statements that control them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder import arithmetic, control, tensors
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.scalars import TRUE, Scalar, Symbolic, known_number
from texpr_mlir.frontend.builder.symbols import is_uniform
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import assignments, calls, declarations, expressions, names
from texpr_mlir.frontend.translate.frame import AlreadyReported, Frame, LoopExit
from texpr_mlir.frontend.wording import counted, error


def function_body(f: Frame, function: tree.Function) -> list[Value]:
    assert f.results is not None
    failures = f.build.failures
    with f.scope():
        _run(f, function.body.statements)
        if f.build.failures > failures:
            raise AlreadyReported
        return f.results.finish()


def _block(f: Frame, block: tree.Block) -> None:
    with f.scope():
        _run(f, block.statements)


def _run(f: Frame, statements: Sequence[tree.Node]) -> None:
    for position, node in enumerate(statements):
        with f.recovering(_declared_by(f, node)), f.b.at(node.place):
            _statement(f, node)
        flag = f.loops[-1].flag if f.loops else f.results and f.results.flag
        if node in f.survey.leaving and flag and position + 1 < len(statements):
            with f.b.at(node.place):
                control.branch(f.b, _is_clear(f, flag), partial(_run, f, statements[position + 1 :]))
            return


def _is_clear(f: Frame, flag: Tensor) -> Scalar:
    return arithmetic.logical(f.b, Kind.NOT, tensors.read(f.b, flag))


def _declared_by(f: Frame, node: tree.Node) -> list[str]:
    match node:
        case tree.Let() | tree.Const() | tree.Tile():
            return [node.name]
        case tree.LetSeveral():
            return [name.text for name in node.names]
        case tree.Assignment() if not f.defines(node.name):
            return [node.name]
    return []


def _statement(f: Frame, node: tree.Node) -> None:
    match node:
        case tree.Assignment():
            assignments.assignment(f, node)
        case tree.Let():
            declarations.let(f, node)
        case tree.LetSeveral():
            declarations.let_several(f, node)
        case tree.Const() | tree.Tile():
            f.scopes[-1][node.name] = names.setting(f, node)
        case tree.Loop():
            _loop(f, node)
        case tree.If():
            otherwise = partial(_block, f, node.otherwise) if node.otherwise else None
            condition = expressions.scalar(f, node.condition, "a condition")
            control.branch(f.b, condition, partial(_block, f, node.then), otherwise)
        case tree.While():
            _while(f, node)
        case tree.Break():
            _break(f)
        case tree.Return():
            _return(f, node)
        case tree.Require():
            _require(f, node)
        case tree.Evaluation():
            callee = calls.callee_of(f, node.value)
            expressions.several(f, [node.value])
            if callee is None or (callee.results and not any(parameter.is_mut for parameter in callee.parameters)):
                raise f.b.error("this value is not used", help="assign it to something, or `return` it")


@contextmanager
def _within(f: Frame, loop: LoopExit) -> Iterator[None]:
    f.loops.append(loop)
    try:
        yield
    finally:
        f.loops.pop()


def _stop_flag(f: Frame, node: tree.Loop | tree.While) -> Tensor | None:
    return control.new_flag(f.b, "stop") if node in f.survey.stoppable else None


def _loop_ranges(f: Frame, node: tree.Loop) -> list[tuple[Poly, Poly, Poly]]:
    """The lower bound, upper bound and step of each index."""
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


def _loop(f: Frame, node: tree.Loop) -> None:
    b = f.b
    ranges = _loop_ranges(f, node)
    labels = [name.text for name in node.indices] or ["_"] * len(ranges)
    if len(labels) != len(ranges):
        has = f"{counted(len(ranges), 'extent')} but {counted(len(labels), 'index', 'indices')}"
        raise error(node.indices[0].place, f"this loop has {has}")
    control.check_index_count(b, len(labels))
    for position, name in enumerate(node.indices):
        if name.text != "_" and name.text in labels[:position]:
            raise error(name.place, f"this loop already has an index called `{name.text}`")
    flag = None if node.is_parallel else _stop_flag(f, node)
    with ExitStack() as stack, f.scope(), _within(f, LoopExit(node.is_parallel, flag)):
        if node.is_parallel:
            counts = [b.algebra.apply(Kind.CDIV, upper - lower, step) for lower, upper, step in ranges]
            counters = stack.enter_context(control.par(b, counts, labels))
            indices = [lower + counter * step for counter, (lower, _, step) in zip(counters, ranges, strict=True)]
        else:
            indices = [
                stack.enter_context(control.seq(b, lower, upper, label, step=step, until=flag))
                for label, (lower, upper, step) in zip(labels, ranges, strict=True)
            ]
        for name, index in zip(node.indices, indices, strict=False):
            f.bind(name.text, Symbolic(index), "a loop's index")
        _block(f, node.body)


def _while(f: Frame, node: tree.While) -> None:
    flag = _stop_flag(f, node)
    test = partial(expressions.scalar, f, node.condition, "a condition")

    def condition() -> Scalar:
        if flag is None:
            return test()
        return control.short_circuit(f.b, Kind.AND, _is_clear(f, flag), control.aside(f.b, test))

    with _within(f, LoopExit(False, flag)):
        control.repeat(f.b, condition, partial(_block, f, node.body))


def _break(f: Frame) -> None:
    if not f.loops:
        raise f.b.error("`break` is outside any loop")
    if (flag := f.loops[-1].flag) is None:
        raise f.b.error("`break` cannot leave a `par`, whose iterations have no order", help="use `if`, or a `seq`")
    tensors.write(f.b, flag, [], TRUE)


def _return(f: Frame, node: tree.Return) -> None:
    assert f.results is not None
    if any(loop.is_parallel for loop in f.loops):
        raise f.b.error("`return` cannot leave a `par`, whose iterations have no order", help="use `if`, or a `seq`")
    f.results.give(node)
    for flag in filter(None, [f.results.flag, *(loop.flag for loop in f.loops)]):
        tensors.write(f.b, flag, [], TRUE)


def _require(f: Frame, node: tree.Require) -> None:
    b = f.b
    condition = arithmetic.truth(b, expressions.scalar(f, node.condition, "a condition"))
    text = tree.spell(node.condition)
    if known_number(condition) == 0:
        mentioned = dict.fromkeys(n.text for n in tree.descendants(node.condition) if isinstance(n, tree.Name))
        values = {name: names.value_of(f, tree.Name(node.place, name)) for name in mentioned if f.defines(name)}
        numbers = {name: known_number(value) for name, value in values.items() if not isinstance(value, Tensor)}
        notes = [f"`{name}` is {number}" for name, number in numbers.items() if number is not None]
        raise b.error(f"the condition `{text}` is false", *notes)
    if isinstance(condition, Symbolic) and is_uniform(condition.poly):
        b.require(condition.poly, text)
    elif known_number(condition) is None:
        raise error(node.condition.place, "`require` takes a condition on sizes", "it is tested before the launch")
