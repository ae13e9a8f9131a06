"""Find the maps that a product can compute on the way to its tiles."""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.placement import can_fault
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import LetOp, defining_op
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.transforms.edits.bodies import places_of

_MAX_PROLOGUE_STATEMENTS = 8


def prologue_of(statement: Structured) -> dict[ir.Value, Structured]:
    """The maps that compute a product's operands from tensors that never change, each after those that it needs.

    A map of something that was computed is better left to the kernel that computed it.
    """
    found: dict[ir.Value, Structured] = {}

    def is_fixed(root: ir.Value) -> bool:
        return not any(access.writes for access in accesses_to(root))

    def survey(buffer: ir.Value, depth: int) -> bool:
        let, writers = defining_op(buffer), [access.op for access in accesses_to(root_of(buffer)) if access.writes]
        if not isinstance(let, LetOp) or let.level is not None or len(writers) != 1 or depth == 0:
            return False
        if not isinstance(writers[0], GenericOp) or writers[0].operation.block != statement.op.operation.block:
            return False
        producer = Structured.of(writers[0])
        if producer.output != buffer or producer.reduced or producer.reads_output or can_fault(*producer.gathers):
            return False
        if not producer.op.is_before_in_block(statement.op) or not all(
            is_fixed(root_of(g.base)) for g in producer.gathers
        ):
            return False
        if not all(x in found or is_fixed(root_of(x)) or survey(x, depth - 1) for x in producer.inputs):
            return False
        found[buffer] = producer
        return True

    kept, covered = dict[ir.Value, Structured](), set(statement.maps[-1])
    for operand, map_ in places_of(statement)[:-1]:
        found = dict(kept)
        if survey(operand, _MAX_PROLOGUE_STATEMENTS):
            kept = found
        covered |= _dimensions_read(operand, map_, kept)
    return kept if len(covered) == statement.rank else {}  # Some operand must give each dimension its extent.


def _dimensions_read(buffer: ir.Value, map_: tuple[int, ...], producers: dict[ir.Value, Structured]) -> set[int]:
    """Those that index some operand, once the producers are inlined."""
    if buffer not in producers:
        return set(map_)
    renamed = dict(zip(producers[buffer].maps[-1], map_, strict=True))
    sources = [(source, tuple(renamed[d] for d in m)) for source, m in places_of(producers[buffer])[:-1]]
    return set().union(*(_dimensions_read(*source, producers) for source in sources))
