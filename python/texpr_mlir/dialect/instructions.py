"""The `cuda.` built-ins that become a `texpr.instruction`: what each takes and gives, and who must carry it out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.hints import hinted
from texpr_mlir.dialect.ops import BarrierOp, ExitOp, InstructionOp, Scope
from texpr_mlir.dialect.structured import COMBINERS
from texpr_mlir.dialect.traverse import nested

PTX, PRINTF, EXTERN_PREFIX = "ptx", "printf", "extern."
CLUSTER_ADD = "cluster_add"
APPROXIMATE_RECIPROCAL = "rcp.approx.ftz.f32 $0, $1;"

# None is the team around the barrier.
BARRIERS = {
    "sync": Scope.BLOCK,
    "sync_warp": Scope.WARP,
    "sync_warpgroup": Scope.WARPGROUP,
    "sync_cluster": Scope.CLUSTER,
    "sync_team": None,
}


class Takes(Enum):
    I32 = "an integer"
    INDEX = "an index"
    LITERAL = "an integer that is known at build"
    BOOL = "a condition"
    VALUE = "a scalar"  # Of the element's type, if there is one.
    ELEMENT = "an element that can be written"
    MBARRIER = "an element of a `u64` tensor in shared memory"
    NEW_MBARRIER = "an element of a `u64` tensor in shared memory that can be written"
    SOURCE = "a slice"
    TARGET = "a slice that can be written"
    TILE = "a tile in `{reg}` that can be written"

    @property
    def is_buffer(self) -> bool:
        return self not in (Takes.I32, Takes.INDEX, Takes.LITERAL, Takes.BOOL, Takes.VALUE)

    @property
    def is_written(self) -> bool:
        return self in (Takes.ELEMENT, Takes.NEW_MBARRIER, Takes.TARGET, Takes.TILE)


class By(Enum):
    """Who carries an instruction out."""

    BLOCK = auto()  # All the threads of a block, together.
    WARP = auto()  # All the lanes of a warp, together.
    EACH = auto()  # Each thread that reaches it.
    ONE = auto()  # In a thread loop the thread, and in a team's own code its first thread.


@dataclass(frozen=True)
class Instruction:
    takes: tuple[Takes, ...]
    by: By
    gives: DType | Takes | None = None  # `Takes.VALUE` is the type of its value.
    capability: int = 80


_ATOMICS = ("add", "min", "max", "and", "or", "xor", "exch")
_SHUFFLES = ("shfl", "shfl_xor", "shfl_up", "shfl_down")
REDUCTIONS = {f"reduce_{kind}": kind for kind in sorted(COMBINERS)}

INSTRUCTIONS = {
    **dict.fromkeys(REDUCTIONS, Instruction((Takes.VALUE, Takes.INDEX, Takes.INDEX), By.BLOCK, Takes.VALUE)),
    CLUSTER_ADD: Instruction((Takes.TILE,), By.WARP, capability=90),
    **dict.fromkeys(_SHUFFLES, Instruction((Takes.VALUE, Takes.I32), By.WARP, Takes.VALUE)),
    **dict.fromkeys(("vote_all", "vote_any"), Instruction((Takes.BOOL,), By.WARP, DType.BOOL)),
    "ballot": Instruction((Takes.BOOL,), By.WARP, DType.U32),
    **{f"atomic_{name}": Instruction((Takes.ELEMENT, Takes.VALUE), By.ONE, Takes.VALUE) for name in _ATOMICS},
    "atomic_cas": Instruction((Takes.ELEMENT, Takes.VALUE, Takes.VALUE), By.ONE, Takes.VALUE),
    **dict.fromkeys(("bar_sync", "bar_arrive"), Instruction((Takes.I32, Takes.LITERAL), By.WARP)),
    **dict.fromkeys(("fence_block", "fence", "fence_system"), Instruction((), By.EACH)),
    **dict.fromkeys(("fence_cluster", "fence_proxy"), Instruction((), By.EACH, capability=90)),
    "mbarrier_init": Instruction((Takes.NEW_MBARRIER, Takes.I32), By.ONE),
    "mbarrier_arrive": Instruction((Takes.MBARRIER,), By.ONE),
    "mbarrier_expect": Instruction((Takes.MBARRIER, Takes.I32), By.ONE, capability=90),
    "mbarrier_wait": Instruction((Takes.MBARRIER, Takes.I32), By.EACH),
    "cp_async": Instruction((Takes.TARGET, Takes.SOURCE), By.ONE),
    "cp_async_commit": Instruction((), By.EACH),
    "cp_async_wait": Instruction((Takes.LITERAL,), By.EACH),
    "tma_load": Instruction((Takes.TARGET, Takes.SOURCE, Takes.MBARRIER), By.ONE, capability=90),
    "tma_store": Instruction((Takes.TARGET, Takes.SOURCE), By.ONE, capability=90),
    "tma_commit": Instruction((), By.EACH, capability=90),
    "tma_wait": Instruction((Takes.LITERAL,), By.EACH, capability=90),
    "clock": Instruction((), By.EACH, DType.U64),
}

# One instruction of PTX that only computes. A special register has a `%`, and a predicate an `@`.
_ARITHMETIC = re.compile(
    r"\s*(?:abs|add|and|bfe|bfi|bfind|brev|clz|copysign|cos|cvt|div|dp2a|dp4a|ex2|fma|lg2|lop3|mad|max|min|mov|mul|neg"
    r"|not|or|popc|prmt|rcp|rem|rsqrt|sad|shf|shl|shr|sin|sqrt|sub|tanh|xor)\.(?![^;]*\bcc\b)[^;%@]*;\s*"
)


def only_computes(template: str) -> bool:
    """
    >>> only_computes("ex2.approx.f32 $0, $1;"), only_computes("mov.u32 $0, %laneid;")
    (True, False)
    """
    return _ARITHMETIC.fullmatch(template) is not None


def stray_operand(template: str, count: int) -> str | None:
    """The first `$` in inline PTX that names none of its `count` operands.

    >>> stray_operand("add.s32 $0, $1, $2; // $$", 2)
    '$2'
    """
    found = (match[1] for match in re.finditer(r"\$(\$|\d{0,9})", template) if match[1] != "$")
    return next((f"${number}" for number in found if not number or int(number) >= count), None)


def is_for_one_thread(op: InstructionOp) -> bool:
    """Whether a team that reaches it has it carried out once."""
    name = op.callee.value
    return INSTRUCTIONS[name].by is By.ONE if name in INSTRUCTIONS else name != PTX and not op.pure


def is_trade(op: ir.OpView) -> bool:
    return isinstance(op, InstructionOp) and op.callee.value == CLUSTER_ADD


def build_instruction(
    name: str,
    inputs: Sequence[ir.Value],
    result: ir.Type | None = None,
    *,
    text: str | None = None,
    pure: bool = False,
    writes: Sequence[int] = (),
) -> InstructionOp:
    op = InstructionOp(result, name, inputs, text=text, pure=pure, writes=list(writes) or None)
    return op if pure else hinted(op)


def has_effects_by_hand(op: ir.OpView) -> bool:
    """Whether `op` holds something whose effects the accesses do not tell."""
    return any(not getattr(inner, "pure", False) for inner in nested(op, (InstructionOp, BarrierOp, ExitOp)))
