"""Number the regions that a profile times, and give the function a tensor to record them in.

    func.func @f(%a: ...) {                 func.func @f(%a: ..., %timeline: memref<...xui64>) {
      texpr.consume %t { ... }       =>       texpr.consume %t { ... } {texpr.opens = [1], texpr.closes = [1]}

They are each kernel, each turn of a ring, each other tile statement of a team, and whatever is marked `@timed`.
"""

from itertools import groupby

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.products import kind_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.hints import Hint, hints_of
from texpr_mlir.dialect.ops import ConsumeOp, DrainOp, LetOp, ProduceOp
from texpr_mlir.dialect.places import error_at, place_of
from texpr_mlir.dialect.scopes import outermost_pars, team_of
from texpr_mlir.dialect.signature import Argument, Role, arguments_of, set_signature
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import blocks_of, only_reads, statements
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.files.timeline import PARAMETER, REGION_BITS, Region, Timeline
from texpr_mlir.targets.recorder import CLOSES, OPENS, TIMELINE
from texpr_mlir.transforms.lower.lower_to_nvvm import kernel_name


def mark_regions(function: func.FuncOp, timeline: Timeline) -> tuple[Region, ...]:
    arguments = [argument for argument, _ in arguments_of(function)]
    if any(argument.name == PARAMETER for argument in arguments):
        raise error_at(function, f"a profile needs the name `{PARAMETER}` for itself")
    with function.location:
        function.entry_block.add_argument(
            ir.MemRefType.get([timeline.words], scalar_type(DType.U64)), function.location
        )
    function.attributes[TIMELINE] = ir.DenseI64ArrayAttr.get([timeline.blocks, timeline.events])
    set_signature(function, [*arguments, Argument(PARAMETER, Role.MUT)])
    regions: list[Region] = []
    for number, launch in enumerate(outermost_pars(function)):
        _mark(launch, launch, kernel_name(function, number), regions)
        _mark_block(launch.body, None, regions, in_turn=False)
    return tuple(regions)


def _mark(first: ir.OpView, last: ir.OpView, name: str, regions: list[Region]) -> None:
    """An outer region is marked before those inside it."""
    if len(regions) == 2**REGION_BITS:
        raise error_at(first, f"a profile has at most {len(regions)} regions")
    for op, attribute in ((first, OPENS), (last, CLOSES)):
        earlier = list(op.attributes[attribute]) if attribute in op.attributes else []
        op.attributes[attribute] = ir.DenseI64ArrayAttr.get([*earlier, len(regions)])
    regions.append(Region(name, str(place_of(first) or "")))


def _mark_block(block: ir.Block, outer: Hint | None, regions: list[Region], *, in_turn: bool) -> None:
    ops = statements(block)
    hints, next_hint = dict[ir.OpView, Hint | None](), None
    for op in reversed(ops):  # A read or a `let` is a part of the statement after it.
        next_hint = hints[op] = next_hint if only_reads(op) or isinstance(op, LetOp) else hints_of(op).get("timed")
    for hint, run in groupby(ops, hints.get):
        if hint is not None and hint != outer:
            marked = list(run)
            _mark(marked[0], marked[-1], hint.choice, regions)
    for op in ops:
        is_turn = isinstance(op, ProduceOp | ConsumeOp | DrainOp)
        if is_turn:
            keyword = op.operation.name.removeprefix("texpr.")
            _mark(op, op, f"{keyword} {', '.join(map(buffer_name, op.operands))}", regions)
        elif isinstance(op, GenericOp) and team_of(op) is not None and not in_turn:
            statement = Structured.of(op)
            _mark(op, op, f"{kind_of(statement)} into {buffer_name(statement.output)}", regions)
        for inner in () if isinstance(op, GenericOp) else blocks_of(op):
            _mark_block(inner, hints[op] or outer, regions, in_turn=in_turn or is_turn)
