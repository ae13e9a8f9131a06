"""Translate `let`."""

from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import LetOp, Level, defining_op
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.frontend.builder import arithmetic, elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Elementwise, Value
from texpr_mlir.frontend.builder.operators import ASSIGN
from texpr_mlir.frontend.builder.scalars import Literal, Symbolic
from texpr_mlir.frontend.builder.shapes import make_same_shape
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import assignments, calls, expressions, names
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.marks import Marks
from texpr_mlir.frontend.translate.program import unqualified
from texpr_mlir.frontend.wording import counted, error, suggestion

_LEVELS = {level.name.lower(): level for level in Level}


def let(f: Frame, node: tree.Let, marks: Marks) -> None:
    if isinstance(call := node.value, tree.Call) and calls.is_builtin(f, call.name, "alias") and node.type is None:
        f.bind(node.name, _alias(f, node.name, call), "a tensor")
        return
    dtype = names.element_type(f, node.type)
    dimensions = node.type.dimensions if node.type else None
    extents = None if dimensions is None else expressions.shape(f, dimensions, clamps=not f.b.verbatim)
    if node.level and node.level.text not in _LEVELS:
        hint = suggestion(node.level.text, _LEVELS) or "write `global`, `shared` or `reg`"
        raise error(node.level.place, f"`{node.level.text}` is not a level of memory", help=hint)
    level = _LEVELS[node.level.text] if node.level else None
    is_undef = isinstance(node.value, tree.Name) and unqualified(node.value.text) == "undef"
    is_undef = is_undef and not f.defines(tree.spell(node.value))
    if f.b.verbatim and extents and not is_undef:  # Its first value is a tile statement like any other.
        let(f, replace(node, value=tree.Name(node.place, "texpr.undef")), marks)
        target, first = tree.Name(node.place, node.name), node.value or tree.Number(node.place, 0)
        assignments.assignment(f, tree.Assignment(node.place, target, "=", node.place, first, (), ()), marks)
        return
    value = None if node.value is None or is_undef else expressions.evaluate(f, node.value)
    introduce(f, node, node.name, value, extents=extents, dtype=dtype, level=level, zeroed=not is_undef)
    if node.marks:
        _place(f, f.scopes[-1][node.name].value, marks)


def _alias(f: Frame, name: str, call: tree.Call) -> Tensor:
    """`alias(x, R, C)`, or `alias(condition ? y : x, R, C)`: the memory of a whole tensor, under other extents."""
    b = f.b
    calls.check_arity(call, 1, or_more=True)
    first, *dimensions = call.arguments
    sides = [first.otherwise, first.then] if isinstance(first, tree.Conditional) else [first]
    given = [value for side in sides if isinstance(value := expressions.reference(f, side), Tensor) and value.is_whole]
    if len(given) < len(sides) or len({tensor.dtype for tensor in given}) > 1:
        raise error(first.place, "`alias` takes a whole tensor, or a choice between two of one type")
    extents, diverts = expressions.shape(f, dimensions, clamps=not b.verbatim), None
    tensors.memref(b, extents, given[0].dtype, name)
    if isinstance(first, tree.Conditional):
        diverts = arithmetic.emit(b, arithmetic.truth(b, expressions.scalar(f, first.condition, "a condition")))
    for tensor in given:
        tensor.storage.is_used = True
    buffer = build.alias(given[0].buffer, list(map(b.index, extents)), diverts, *(t.buffer for t in given[1:]))
    whole = tensors.whole(b, tensors.Storage(buffer, dtype_of(buffer.type)), extents, name)
    return replace(whole, is_writable=all(tensor.is_writable for tensor in given))


def _place(f: Frame, tensor: object, marks: Marks) -> None:
    """Give a new tensor what its braces say besides the level."""
    op = defining_op(tensor.buffer) if isinstance(tensor, Tensor) else None
    if not isinstance(op, LetOp):
        marks.attach(None, "a scalar or a result")
        return
    slots, offset_bytes, layout = marks.take("ring"), marks.take("offset"), marks.take("layout")
    if (slots, offset_bytes) != (None, None) and op.level is not Level.SHARED:
        raise f.b.error("only a `shared` tensor can be a ring, or have an offset")
    if layout is not None and op.level not in (Level.SHARED, Level.REG):
        raise f.b.error("a `let` with a layout needs the level `shared` or `reg`")
    if slots == 0:
        raise f.b.error("a ring needs at least one slot")
    if slots:
        op.ring = slots
        assert isinstance(tensor, Tensor)
        tensors.drop_first_fill(tensor)  # Only a `produce` can write it.
    if offset_bytes is not None:
        op.offset_bytes = offset_bytes
    if layout is not None:
        op.layout_text = ir.StringAttr.get(layout)
    marks.attach(op, "a `let`")


def let_several(f: Frame, node: tree.LetSeveral) -> None:
    values = calls.several(f, [node.value])
    if len(values) != len(node.names):
        raise f.b.error(f"this `let` has {counted(len(node.names), 'name')} for {counted(len(values), 'value')}")
    for name, value in zip(node.names, values, strict=True):
        with f.b.at(name.place):
            introduce(f, name, name.text, elementwise.loaded(f.b, value))


def new_tensor(
    f: Frame,
    node: tree.Node,
    name: str,
    extents: Sequence[Poly],
    dtype: DType | None = None,
    level: Level | None = None,
) -> Tensor:
    """Declare a tensor that holds anything, unless it is a result of a `def`, which holds zeros."""
    if f.results and f.results.awaits(name):
        return f.results.declare(name, extents)
    tensor = tensors.declare(f.b, name, extents, dtype, key=f.key(node), level=level)
    f.bind(name, tensor, "a tensor")
    return tensor


def introduce(
    f: Frame,
    node: tree.Node,
    name: str,
    value: Value | None,
    *,
    extents: Sequence[Poly] | None = None,
    dtype: DType | None = None,
    level: Level | None = None,
    zeroed: bool = True,
) -> None:
    """Declare `name`, which `node` introduces. With no value, it holds zeros if `zeroed`."""
    b = f.b
    result = f.results.redeclared(name, dtype, level) if f.results else None
    if result:
        if extents is not None:
            make_same_shape(b, extents, result.extents, (f"`{name}`", "the result"))
        f.bind(name, result, "a result")
        if value is None and not zeroed and not result.storage.is_used:
            tensors.drop_first_fill(result)
        if value is not None or (zeroed and result.storage.is_used):
            elementwise.assign(b, replace(result, place=b.place), ASSIGN, tensors.ZERO if value is None else value)
        return
    is_fixed = node not in f.survey.rewritten and not isinstance(node, tree.Assignment)
    is_fixed = is_fixed and not any(n in calls.mut_positions(f, own) for own, n in f.survey.passed.get(node, ()))
    if is_fixed and level is None and value is not None and not (f.results and f.results.awaits(name)):
        if not isinstance(value, Tensor | Elementwise) and not extents and node not in f.survey.differentiated:
            scalar = arithmetic.settled(b, value) if dtype is None else arithmetic.stored(b, value, dtype)
            if b.verbatim and isinstance(scalar, Symbolic):
                b.value(scalar.poly)
            f.bind(name, scalar, "a variable")
            return
        if _can_adopt(value, extents, dtype):
            assert isinstance(value, Tensor)
            value.buffer.owner.attributes["labels"] = ir.ArrayAttr.get([ir.StringAttr.get(name)])
            f.bind(name, replace(value, name=name, is_temporary=False), "a tensor")
            return
    if extents is None:
        extents = () if value is None else elementwise.extents_of(value)
    tensor = new_tensor(f, node, name, extents, dtype, level)
    if isinstance(value, Literal):
        tensors.note_assignment(b, tensor, value)
        tensors.initialise(b, tensor, value)
    elif value is not None:
        elementwise.assign(b, tensor, ASSIGN, value)
    elif zeroed:
        tensors.initialise(b, tensor)


def _can_adopt(value: Value, extents: Sequence[Poly] | None, dtype: DType | None) -> bool:
    """A tensor that a call has just made needs no copy to become a variable."""
    if not isinstance(value, Tensor) or not value.is_temporary:
        return False
    return dtype in (None, value.dtype) and (extents is None or tuple(extents) == value.extents)
