"""Translate blocks and the statements that control them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import BindOp, KernelOp
from texpr_mlir.dialect.traverse import is_pure
from texpr_mlir.frontend.builder import arithmetic, control
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.scalars import Scalar, Symbolic, known_number
from texpr_mlir.frontend.builder.symbols import is_uniform
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import (
    assignments,
    calls,
    declarations,
    expressions,
    gradients,
    instructions,
    loops,
    names,
)
from texpr_mlir.frontend.translate.frame import AlreadyReported, Frame
from texpr_mlir.frontend.translate.marks import Marks
from texpr_mlir.frontend.wording import error


def function_body(f: Frame, function: tree.Function) -> list[Value]:
    assert f.results is not None
    failures = f.build.failures
    gradients.enter(f, function)
    given: list[Any] = [f.scopes[0][parameter.name].value for parameter in function.parameters]
    with f.scope():
        _run(f, function.body.statements)
        if f.build.failures > failures:
            raise AlreadyReported
        results = f.results.finish()
    return gradients.with_derivative(f, function, given, results) if f.calls else results


def block(f: Frame, node: tree.Block) -> None:
    with f.scope():
        _run(f, node.statements)


def block_value(f: Frame, node: tree.Block) -> Scalar:
    """Under `?:`, `&&` or `||` it is evaluated only if it is needed, even if it reads nothing."""
    last = node.statements[-1] if node.statements else None
    if not isinstance(last, tree.Evaluation):
        raise f.b.error("a block in brackets must end in the value that it gives")
    f.b.note_memory(changes=False)
    with f.scope(), f.extent_rules(False):
        _run(f, node.statements[:-1])
        return expressions.scalar(f, last.value, "the value of a block")


def _run(f: Frame, statements: Sequence[tree.Node]) -> None:
    for position, node in enumerate(statements, 1):
        if isinstance(node, tree.If) and _only_ends_thread(f, node):
            # As its other branch, the rest has the condition for its proofs.
            with f.recovering(), f.b.at(node.place):
                _statement(f, replace(node, otherwise=tree.Block(node.place, tuple(statements[position:]))))
            return
        with f.recovering(_declared_by(f, node)), f.b.at(node.place):
            _statement(f, node)
        flag = f.loops[-1].flag if f.loops else f.results and f.results.flag
        if node in f.survey.leaving and flag and position < len(statements):
            with f.b.at(node.place):
                control.branch(f.b, loops.is_clear(f, flag), partial(_run, f, statements[position:]))
            return
    if f.results and len(f.scopes) == 2:  # The end of the function's own block.
        f.results.keep_namesakes()


def _only_ends_thread(f: Frame, node: tree.If) -> bool:
    return node.otherwise is None and any(last in f.survey.exits for last in node.then.statements[-1:])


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
    marks = Marks(f, node)
    is_simple = isinstance(node, tree.Assignment | tree.Let | tree.LetSeveral | tree.Return | tree.Evaluation)
    parts = tree.descendants(node) if is_simple else ()
    f.writing = [part for part in parts if isinstance(part, tree.Call) and calls.mut_positions(f, part.name)]
    if not node.marks:
        _unmarked(f, node, marks)
        return
    ops = ir.InsertionPoint.current.block.operations
    is_atomic, first = isinstance(node, tree.Assignment) and marks.take("atomic"), len(ops)
    with marks.hinting():
        _unmarked(f, node, marks)
    made = [op for op in list(ops)[first:] if not is_pure(op)]
    if is_atomic and not (made and isinstance(made[-1], BindOp) and not made[-1].is_fill):
        raise f.b.error("`@atomic` applies to a write of one element")
    if is_atomic:
        made[-1].atomic = True
    marks.attach(made[-1] if made else None)


def _unmarked(f: Frame, node: tree.Node, marks: Marks) -> None:
    match node:
        case tree.Assignment():
            assignments.assignment(f, node, marks)
        case tree.Let():
            declarations.let(f, node, marks)
        case tree.LetSeveral():
            declarations.let_several(f, node)
        case tree.Const() | tree.Tile():
            f.scopes[-1][node.name] = names.setting(f, node)
        case tree.Block() if f.b.verbatim and marks.take("kernel"):
            with f.b.inside(build.with_body(KernelOp()).body):
                block(f, node)
        case tree.Block():
            block(f, node)
        case tree.Loop():
            loops.loop(f, node, marks)
        case tree.Turn():
            loops.turn(f, node, marks)
        case tree.If():
            otherwise = partial(block, f, node.otherwise) if node.otherwise else None
            condition = expressions.scalar(f, node.condition, "a condition")
            control.branch(f.b, condition, partial(block, f, node.then), otherwise)
        case tree.While():
            loops.repeat(f, node)
        case tree.Break():
            loops.leave(f)
        case tree.Return():
            loops.give(f, node)
        case tree.Require():
            _require(f, node)
        case tree.Evaluation(value=tree.Call() | tree.InlinePtx() as call) if instructions.is_instruction(f, call):
            instructions.carry_out(f, call)
        case tree.Evaluation():
            callee = calls.callee_of(f, node.value)
            expressions.several(f, [node.value])
            if callee is None or (callee.results and not any(parameter.is_mut for parameter in callee.parameters)):
                raise f.b.error("this value is not used", help="assign it to something, or `return` it")


def _require(f: Frame, node: tree.Require) -> None:
    b = f.b
    condition = arithmetic.truth(b, expressions.scalar(f, node.condition, "a condition"))
    text = node.message or tree.spell(node.condition)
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
