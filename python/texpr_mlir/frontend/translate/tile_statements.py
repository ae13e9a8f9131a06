"""Translate a schedule's tile statement straight into one `linalg.generic`.

    acc(i, j) += a[row +: 64, :](i, k) * b(k, j)        acc = acc * scale + x[row +: 64, :]

Its operands are the tensors that have plain indices in round brackets or, if the left side has none, all the tensors
and slices on the right. Anything else is read element by element in the body. A statement of another form becomes
loops, as it would outside a schedule.
"""

from collections.abc import Iterator, Sequence

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.structured import IndexOp, Map, build_structured
from texpr_mlir.dialect.traverse import users_of
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.frontend.builder import arithmetic, tensors
from texpr_mlir.frontend.builder.operators import Operator, operand_for
from texpr_mlir.frontend.builder.scalars import Computed, Symbolic
from texpr_mlir.frontend.builder.symbols import Source
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions, loops, subscripts
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.marks import Marks
from texpr_mlir.frontend.wording import error, listed

_Operands = dict[tree.Node, tuple[str, ...] | None]  # Each with its indices, if it has round brackets.


def translate(f: Frame, node: tree.Assignment, operator: Operator, marks: Marks) -> bool:
    """Gives False, having emitted nothing, if the statement is not of this form."""
    is_loose = loops.scope_here() is None and not isinstance(ir.InsertionPoint.current.block.owner.opview, KernelOp)
    if is_loose or operator.resets or node.ranges:
        return False
    if operator.kind is not None and operator.combiner is None:
        return False
    has_indices = isinstance(node.target, tree.Call | tree.Indexed)
    operands = _indexed_operands(f, node) if has_indices else _whole_operands(f, node)
    if operands is None or node.target not in operands:
        return False
    order = list(dict.fromkeys(index for indices in operands.values() for index in indices or ()))
    if over := marks.raw("over"):
        if sorted(map(tree.spell, over.arguments)) != sorted(order):
            raise error(over.place, f"`@over` must name each index of its statement once: {listed(order)}")
        order = list(map(tree.spell, over.arguments))
    reduced = [index for index in order if index not in (operands[node.target] or ())]
    if reduced and operator.combiner is None and not over:
        return False
    _emit(f, node, operator, operands, order, is_reduction=bool(reduced))
    return True


def _tensor_named(f: Frame, node: tree.Node) -> Tensor | None:
    binding = f.local(tree.root_name(node) or "")
    return binding.value if binding and isinstance(binding.value, Tensor) else None


def _parts(f: Frame, roots: Sequence[tree.Node], operands: _Operands) -> Iterator[tree.Node | None]:
    """The nodes in the order of the text, short of what is inside an operand. None is a call that may take tiles."""
    pending = list(reversed(roots))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, tree.Call) and not calls.is_read(f, node.name) and not calls.is_on_scalars(f, node):
            yield None
        if node not in operands:
            pending += reversed(_inner(node))


def _inner(node: tree.Node) -> list[tree.Node]:
    """A subscripted tensor is read by element, so only its subscripts can hold operands."""
    if isinstance(node, tree.Subscripted):
        return [*_inner(node.base), *(part for part in node.children() if part is not node.base)]
    return list(node.children())


def _whole_operands(f: Frame, node: tree.Assignment) -> _Operands | None:
    operands: _Operands = {}
    for part in _parts(f, [node.target, node.value], operands):
        if part is None or isinstance(part, tree.Indexed) or (isinstance(part, tree.Call) and _tensor_named(f, part)):
            return None
        tensor = _tensor_named(f, part)
        if isinstance(part, tree.Subscripted):
            items = [item.subscript if isinstance(item, tree.Edged) else item for item in part.subscripts]
            tensor = tensor if any(isinstance(item, tree.Slice | tree.Dots) for item in items) else None
        if tensor is not None and tensor.extents:
            operands[part] = None
    return operands


def _indexed_operands(f: Frame, node: tree.Assignment) -> _Operands | None:
    operands: _Operands = {}
    for part in _parts(f, [node.target, node.value, *node.exists], operands):
        if part is None:
            return None
        if isinstance(part, tree.Call | tree.Indexed) and _tensor_named(f, part):
            names = [item.text for item in part.arguments if isinstance(item, tree.Name) and not f.defines(item.text)]
            if len(set(names)) < len(part.arguments):
                return None
            operands[part] = tuple(names)
    return operands


def _tile(f: Frame, node: tree.Node, indices: tuple[str, ...] | None) -> Tensor:
    if isinstance(node, tree.Call | tree.Indexed):
        node = node.base if isinstance(node, tree.Indexed) else tree.Name(node.place, node.name)
    tile = expressions.reference(f, node)
    assert isinstance(tile, Tensor)
    with f.b.at(node.place):
        if indices is not None:
            subscripts.check_rank(f, tile, len(indices))
        tile.storage.is_used = True
        return tensors.as_window(f.b, tile)


def _emit(
    f: Frame, node: tree.Assignment, operator: Operator, operands: _Operands, order: list[str], *, is_reduction: bool
) -> None:
    b = f.b
    tiles = {part: _tile(f, part, indices) for part, indices in operands.items()}
    target = tiles[node.target]
    maps: dict[tree.Node, Map] = {}
    for part, indices in operands.items():
        with b.at(part.place):
            subscripts.check_rank(f, tiles[part], len(target.extents if indices is None else indices))
        maps[part] = tuple(range(len(target.extents)) if indices is None else map(order.index, indices))
    parts = [*(part for part in operands if part is not node.target), node.target]

    def body(elements: list[ir.Value]) -> ir.Value:
        with f.scope(), b.inside(ir.InsertionPoint.current.block):
            counters = [IndexOp(dimension).result for dimension in range(len(order))]
            for name, counter in zip(order, counters, strict=True):
                f.bind(name, Symbolic(b.algebra.leaf(Source.LOOP, name, counter, least=0).poly), "an index")
            own = {part: Computed(value, tiles[part].dtype) for part, value in zip(parts, elements, strict=True)}
            outer, f.elements = f.elements, f.elements | own
            try:
                value = expressions.scalar(f, node.value, "the right side of a tile statement")
            finally:
                f.elements = outer
            term = arithmetic.emit(b, operand := operand_for(b, target, operator, value))
            if operator.combiner is not None:
                if is_reduction and operand.dtype is not target.dtype:
                    hint = f"reduce into a tile of `{operand.dtype}`, and then convert that"
                    raise b.error(f"this would round to `{target.dtype}` at each step", help=hint)
                term = build.elemwise(operator.combiner, build.cast(elements[-1], term.type), term)
            for counter in counters:
                if not users_of(counter):
                    counter.owner.erase()
            return build.cast(term, scalar_type(target.dtype))

    build_structured([tiles[part].buffer for part in parts], [maps[part] for part in parts], body)
    b.note_memory(changes=True)
