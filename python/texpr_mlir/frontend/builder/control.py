"""Loops, branches, and operators that evaluate only the side they need."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.hints import hinted
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.scopes import pars_here
from texpr_mlir.dialect.types import index_type, scalar_type
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder import arithmetic, tensors
from texpr_mlir.frontend.builder.emitter import Emitter, Fragment
from texpr_mlir.frontend.builder.scalars import FALSE, TRUE, Computed, Scalar, Symbolic, known_number
from texpr_mlir.frontend.builder.symbols import Source, is_at_least
from texpr_mlir.frontend.builder.tensors import Tensor

_Result = TypeVar("_Result")


@contextmanager
def _loop_body(b: Emitter, block: ir.Block) -> Iterator[None]:
    b.note_memory(changes=True)  # A read from before the loop says nothing about its later iterations.
    with b.inside(block):
        yield


def check_index_count(b: Emitter, count: int) -> None:
    if count > limits.INDICES:
        raise b.error(f"this has {count} indices, more than the limit of {limits.INDICES}")


@contextmanager
def par(b: Emitter, extents: Sequence[Poly], names: Sequence[str], *, always: bool = False) -> Iterator[list[Poly]]:
    """With no extents, there is no loop, unless `always`."""
    if not extents and not always:
        yield []
        return
    check_index_count(b, len(extents))
    op = build.par(
        [b.index(extent if extent.constant is None else b.algebra.clamped(extent)) for extent in extents], names
    )
    with _loop_body(b, op.body):
        yield [b.algebra.leaf(Source.LOOP, name, index, 0).poly for name, index in zip(names, op.indices, strict=True)]


@contextmanager
def seq(
    b: Emitter, lower: Poly, upper: Poly, name: str, *, step: Poly | None = None, until: Tensor | None = None
) -> Iterator[Poly]:
    step = Poly(1) if step is None else step
    flag = until.buffer if until else None
    if (step.constant or 0) > 0 or (b.verbatim and is_at_least(step, 0)) or _counts_blocks(b, step):
        op = build.seq(b.index(lower), b.index(upper), b.index(step), name, until=flag)
        with _loop_body(b, op.body):
            yield b.algebra.leaf(Source.LOOP, name, op.index, 0 if is_at_least(lower, 0) else None).poly
        return
    op = build.seq(0, b.index(b.algebra.apply(Kind.CDIV, upper - lower, step)), 1, f"{name}_count", until=flag)
    with _loop_body(b, op.body):
        yield lower + b.algebra.leaf(Source.LOOP, f"{name}_count", op.index, 0).poly * step


def _counts_blocks(b: Emitter, step: Poly) -> bool:
    """Whether it is an extent of the hand-written kernel around, and so positive here."""
    launches = [par for par in pars_here() if par.threads]
    return any(b.recall(step) in list(launch.operands) for launch in launches if b.recall(step) is not None)


def branch(
    b: Emitter, condition: Scalar, then: Callable[[], None], otherwise: Callable[[], None] | None = None
) -> None:
    """If the condition is known at build, the other side is not even looked at."""
    condition = arithmetic.truth(b, condition)
    if (number := known_number(condition)) is not None:
        if chosen := then if number else otherwise:
            chosen()
        return
    op = hinted(scf.IfOp(arithmetic.emit(b, condition), has_else=otherwise is not None))
    b.note_memory(changes=False)
    for region, body in zip(op.regions, (then, otherwise), strict=True):
        if body:
            with b.inside(region.blocks[0]):
                body()
                scf.YieldOp([])


def repeat(b: Emitter, condition: Callable[[], Scalar], body: Callable[[], None]) -> None:
    op = hinted(scf.WhileOp([], []))
    with _loop_body(b, op.regions[0].blocks.append()):
        scf.ConditionOp(arithmetic.emit(b, arithmetic.truth(b, condition())), [])
    with _loop_body(b, op.regions[1].blocks.append()):
        body()
        scf.YieldOp([])


def new_flag(b: Emitter, name: str) -> Tensor:
    flag = tensors.declare(b, name, [], DType.BOOL)
    tensors.initialise(b, flag, FALSE)
    return flag


def aside(b: Emitter, evaluate: Callable[[], _Result], *, guarded: bool = False) -> tuple[Fragment, _Result]:
    """Evaluate something into a fragment. Its reads still count as those of the statement around it."""
    with b.extending(b.new_fragment()) as fragment:
        result = evaluate()
    for access in fragment.accesses:
        tensors.note_access(b, replace(access, is_guarded=True) if guarded else access)
    return fragment, result


def choose(b: Emitter, condition: Scalar, then: tuple[Fragment, Scalar], otherwise: tuple[Fragment, Scalar]) -> Scalar:
    """`?:` between two sides that were evaluated `aside`."""
    condition = arithmetic.truth(b, condition)
    number = known_number(condition)
    if number is not None:
        b.paste((then if number else otherwise)[0])
        b.discard((otherwise if number else then)[0])
        return arithmetic.select(b, condition, then[1], otherwise[1])
    if not (then[0].touches_memory or otherwise[0].touches_memory):
        b.paste(then[0])
        b.paste(otherwise[0])
        return arithmetic.select(b, condition, then[1], otherwise[1])
    dtype = arithmetic.choice_type(then[1], otherwise[1])
    of_indices = b.verbatim and dtype is DType.I64 and all(isinstance(side, Symbolic) for _, side in (then, otherwise))
    op = scf.IfOp(arithmetic.emit(b, condition), [index_type() if of_indices else scalar_type(dtype)], has_else=True)
    for region, (fragment, value) in zip(op.regions, (then, otherwise), strict=True):
        with b.inside(region.blocks[0]):
            b.paste(fragment)
            side = arithmetic.adapt(b, value, dtype)
            scf.YieldOp([b.value(arithmetic.as_index(b, side)) if of_indices else arithmetic.emit(b, side)])
    return Symbolic(b.data_index(op.results[0])) if of_indices else Computed(op.results[0], dtype)


def short_circuit(b: Emitter, kind: Kind, left: Scalar, right: tuple[Fragment, Scalar]) -> Scalar:
    """`&&` or `||`, with a right side that was evaluated `aside`."""
    fragment, value = right
    if not fragment.touches_memory:
        b.paste(fragment)
        return arithmetic.logical(b, kind, left, value)
    with b.extending(fragment):
        needed = fragment, arithmetic.truth(b, value)
    if kind is Kind.AND:
        return choose(b, left, needed, (b.new_fragment(), FALSE))
    return choose(b, left, (b.new_fragment(), TRUE), needed)
