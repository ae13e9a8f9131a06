"""Leave a product's kernel with sums in buffers of its own, and one statement for each tensor that it writes.

    c(i, j) += a(i, k) * b(k, j)              sum(i, j) = 0
    u(i, j) = c(i, j) + bias(j)         =>    sum(i, j) += a(i, k) * b(k, j)
    c(i, j) = relu(u(i, j))                   c(i, j) = relu(c(i, j) + sum(i, j) + bias(j))

The last statement can then be cut into panels, with no tile of intermediate values beside the accumulators.
"""

from collections.abc import Mapping

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.structured import Structured, build_structured, structured_in
from texpr_mlir.dialect.traverse import users_of
from texpr_mlir.transforms.edits.bodies import (
    Place,
    build_at,
    build_start,
    compute,
    inline,
    places_of,
    replace_statement,
)
from texpr_mlir.transforms.edits.kernels import own_buffers
from texpr_mlir.transforms.edits.rewriting import before


def simplify_epilogue(kernel: KernelOp) -> None:
    _write_once(kernel)
    _inline_maps(kernel)


def _own_like(kernel: KernelOp, buffer: ir.Value) -> ir.Value:
    with before(kernel.body.operations[0]):
        return build.let(
            extents_of(buffer), buffer.type.element_type, name_of(buffer) if buffer in own_buffers(kernel) else "sum"
        )


def _write_once(kernel: KernelOp) -> None:
    """Give each map and each sum a new buffer, and copy the last ones out."""
    own, latest = own_buffers(kernel), dict[ir.Value, ir.Value]()
    for statement in structured_in(kernel):
        target, map_ = statement.output, statement.maps[-1]
        for position, operand in enumerate(statement.inputs):
            statement.op.operands[position] = latest.get(operand, operand)
        statement = Structured.of(statement.op)
        if statement.reduced and target in latest:
            statement.op.operands[len(statement.inputs)] = latest[target]
            continue
        old, latest[target] = (latest.get(target, target), map_), _own_like(kernel, target)
        if statement.reduced:
            latest[target] = _add_afterwards(kernel, statement, latest[target])
        else:
            _redirect(statement, old, latest[target])
    for target, buffer in latest.items():
        if target not in own:
            writer = next(s for s in structured_in(kernel)[::-1] if s.output == buffer)
            with ir.InsertionPoint(kernel.body), writer.op.location:
                build_structured([buffer, target], [writer.maps[-1]] * 2, lambda elements: elements[0])


def _redirect(statement: Structured, old: Place, buffer: ir.Value) -> None:
    sources = [*places_of(statement)[:-1], *[old] * statement.reads_output]

    def body(elements: Mapping[Place, ir.Value]) -> ir.Value:
        known = dict(zip(statement.body.arguments, [elements[source] for source in sources], strict=False))
        return compute(statement, statement.yielded, known)

    replace_statement(statement, lambda: build_at([*sources, (buffer, old[1])], body))


def _add_afterwards(kernel: KernelOp, product: Structured, total: ir.Value) -> ir.Value:
    """For a product that adds to what a tensor holds. Gives the buffer that has both."""
    target, map_, both = product.output, product.maps[-1], _own_like(kernel, total)
    assert product.combination is not None
    kind = product.combination[0]
    product.op.operands[len(product.inputs)] = total
    with before(product.op):
        build_start(kind, (total, map_))
        places = [(target, map_), (total, map_), (both, map_)]
        build_at(places, lambda x: build.elemwise(kind, x[places[0]], x[places[1]])).op.move_after(product.op)
    return both


def _inline_maps(kernel: KernelOp) -> None:
    """What a reduction reads or adds to stays a buffer."""
    statements, own = structured_in(kernel), own_buffers(kernel)
    kept = {operand for statement in statements if statement.reduced for operand in statement.operands}
    producers = {s.output: s for s in statements if s.output in own - kept}
    ranks = {buffer: producer.rank for buffer, producer in producers.items()}
    # A value for each row is computed once, not for each element.
    for statement in statements:
        for operand in statement.inputs:
            if ranks.get(operand, statement.rank) < statement.rank:
                producers.pop(operand, None)
    read_later = _overwritten_sources(statements, own, producers)
    producers = {buffer: producer for buffer, producer in producers.items() if buffer not in read_later}
    for statement in statements:
        if statement.output not in producers and producers.keys() & statement.inputs:
            inline(statement, producers)
    for producer in producers.values():
        producer.op.erase()
    for buffer in own:
        if not users_of(buffer):
            buffer.owner.erase()


def _overwritten_sources(
    statements: list[Structured], own: set[ir.Value], producers: Mapping[ir.Value, Structured]
) -> set[ir.Value]:
    """The maps that read a tensor, and would be computed again after the kernel has written it."""
    behind: dict[ir.Value, set[ir.Value]] = {}
    stale, written = set[ir.Value](), set[ir.Value]()
    for statement in statements:
        needs = set[ir.Value]().union(*(behind[x] | {x} for x in statement.inputs if x in producers))
        behind[statement.output] = needs
        stale |= {buffer for buffer in needs if written.intersection(producers[buffer].inputs)}
        if statement.output not in own:
            written.add(statement.output)
    return stale
