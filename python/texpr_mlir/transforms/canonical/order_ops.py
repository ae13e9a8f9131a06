"""Put each pure op just before the first statement of its block that needs it, and each read as late as it can stand.

    %b = texpr.elemwise mul %j, %c4             %a = texpr.elemwise add %i, %c1
    %a = texpr.elemwise add %i, %c1             texpr.bind %x[%a] = %v
    texpr.bind %x[%a] = %v                =>    %b = texpr.elemwise mul %j, %c4
    texpr.bind %y[%b] = %v                      texpr.bind %y[%b] = %v

Operands come in their own order, as in an expression. A tile statement's inputs take the order in which its body uses
them, and each is named once. No op changes its block.
"""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.ops import RequireOp
from texpr_mlir.dialect.structured import IndexOp, Structured, build_structured, structured_in
from texpr_mlir.dialect.traverse import blocks_of, erase_unused, is_pure, move, only_reads
from texpr_mlir.transforms.edits.bodies import Place, places_of, replace_statement


def order_ops(function: func.FuncOp) -> None:
    stated = set()
    for op in [op for op in function.entry_block if isinstance(op, RequireOp)]:
        if (condition := op.condition) in stated:
            op.erase()
        stated.add(condition)
    order_inputs(function)
    _order_block(function.entry_block)


def order_inputs(function: func.FuncOp) -> None:
    erase_unused(function)
    for statement in structured_in(function):
        _order_inputs(statement)
    erase_unused(function)


def _order_block(block: ir.Block) -> list[ir.Value]:
    """Gives the values that the block uses and no op of it makes, in the order of their first use."""
    ops = list(block)
    needs = [[*op.operands, *(value for inner in blocks_of(op) for value in _order_block(inner))] for op in ops]
    makers = {result: number for number, op in enumerate(ops) for result in op.results}
    order: dict[int, None] = {}
    outside: dict[ir.Value, None] = {}

    def place(values: Iterable[ir.Value]) -> None:
        stack: list[ir.Value | int] = list(values)[::-1]
        while stack:
            if isinstance(item := stack.pop(), int):
                order.setdefault(item)
            elif item not in makers:
                outside.setdefault(item)
            elif makers[item] not in order:
                stack += [makers[item], *needs[makers[item]][::-1]]

    reads: list[int] = []
    for number, op in enumerate(ops):
        if is_pure(op) or isinstance(op, IndexOp):
            continue
        if only_reads(op):
            reads.append(number)
            continue
        place(needs[number])
        if reads := [read for read in reads if read not in order]:
            feeding = _behind(reads, needs, makers, order)
            place(ops[read].results[0] for read in reads if read not in feeding)
        order[number], reads = None, []
    numbers = [*order, *(number for number in range(len(ops)) if number not in order)]
    if numbers != sorted(numbers):
        for number in numbers:
            block.append(ops[number])
    return list(outside)


def _behind(
    roots: list[int], needs: list[list[ir.Value]], makers: dict[ir.Value, int], placed: dict[int, None]
) -> set[int]:
    """The ops that are still to be placed, and that some of the roots need."""
    found: set[int] = set()
    pending = list(roots)
    while pending:
        fresh = {makers[value] for value in needs[pending.pop()] if value in makers} - found
        fresh = {number for number in fresh if number not in placed}
        found |= fresh
        pending += fresh
    return found


def _order_inputs(statement: Structured) -> None:
    arguments = list(statement.body.arguments)
    own = dict(zip(arguments, places_of(statement), strict=True))
    output = own[arguments[-1]]
    inputs: dict[Place, None] = dict.fromkeys(own[value] for value in _order_block(statement.body) if value in own)
    inputs.pop(output, None)
    for operand in own.values():  # One that the body ignores may still give a dimension its extent.
        if not set(operand[1]) <= {dimension for _, map_ in (*inputs, output) for dimension in map_}:
            inputs[operand] = None
    operands = [*inputs, output]
    if operands == list(own.values()):
        return

    def body(elements: list[ir.Value]) -> ir.Value:
        *work, end = statement.body
        for argument, operand in own.items():
            if operand in operands:
                argument.replace_all_uses_with(elements[operands.index(operand)])
        move(work, ir.InsertionPoint.current.block)
        return end.operands[0]

    buffers, maps = zip(*operands, strict=True)
    replace_statement(statement, lambda: build_structured(buffers, maps, body))
