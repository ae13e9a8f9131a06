"""Refuse an instruction whose operands do not suit it, or that stands where it cannot be carried out."""

import re

from mlir import ir
from mlir.dialects import func

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import let_of, level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import (
    CLUSTER_ADD,
    EXTERN_PREFIX,
    INSTRUCTIONS,
    PRINTF,
    PTX,
    By,
    Takes,
    stray_operand,
)
from texpr_mlir.dialect.ops import BarrierOp, ExitOp, InstructionOp, Level, Scope, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import pars_around, team_of
from texpr_mlir.dialect.traverse import nested, users_of
from texpr_mlir.dialect.types import dtype_of, is_buffer, is_index

_MAX_LITERAL = 1024


def validate_instructions(function: func.FuncOp) -> None:
    for op in nested(function, (InstructionOp, BarrierOp, ExitOp)):
        scope = next((par.scope for par in pars_around(op)), None)
        if isinstance(op, InstructionOp):
            _validate(op, is_bound=scope is not None)
        elif isinstance(op, ExitOp) and scope is not Scope.THREAD:
            raise error_at(op, "a thread can end only in a `@thread` loop")
        elif scope is None:
            raise error_at(op, "a barrier must stand in a loop that is bound to hardware", help=_BIND)


_BIND = "mark the loops around it `@grid`, `@warp` or `@thread`"


def _validate(op: InstructionOp, *, is_bound: bool) -> None:
    name = op.callee.value
    if name in INSTRUCTIONS:
        _validate_builtin(op, name)
        if INSTRUCTIONS[name].by is not By.ONE and not is_bound:
            raise error_at(op, f"`cuda.{name}` must stand in a loop that is bound to hardware", help=_BIND)
    elif op.text is None or not (
        name in (PTX, PRINTF) or re.fullmatch(rf"{EXTERN_PREFIX}[A-Za-z_]\w*", name, re.ASCII)
    ):
        raise error_at(op, f"there is no instruction `{name}` with these attributes")
    elif name == PTX and (stray := stray_operand(op.text.value, len(op.inputs) + len(op.results))) is not None:
        note = "its operands are numbered from `$0`, the result first, and `$$` is a dollar sign"
        raise error_at(op, f"`{stray}` names no operand of this `ptx`", note)
    elif name == PRINTF and (len(op.results) or any(is_buffer(v) or dtype_of(v.type).bits != 64 for v in op.inputs)):
        raise error_at(op, "`printf` takes scalars of 64 bits, and gives nothing")
    for let in filter(None, map(let_of, filter(is_buffer, op.inputs))):
        if let.level is Level.REG and team_of(let) is not None and name != CLUSTER_ADD:
            raise error_at(op, f"`{buffer_name(let.result)}` is spread over registers, so it has no address")
    if any(map(is_index, op.results)):
        raise error_at(op, "an instruction cannot give an `index`")
    if not op.pure and op.output is not None and users_of(op.output) and team_of(op) is not None:
        message = "each thread may get another value from this, and here a whole team would have to share it"
        raise error_at(op, message, help="put it in a `@thread` loop")


def _validate_builtin(op: InstructionOp, name: str) -> None:
    instruction, inputs = INSTRUCTIONS[name], list(op.inputs)
    inputs += inputs[-1:] * (name.startswith("reduce_") and len(inputs) == 2)  # The stride may be left out.
    if len(inputs) != len(instruction.takes):
        raise error_at(op, f"`cuda.{name}` takes {len(instruction.takes)} operands, not {len(inputs)}")
    typed = [
        dtype_of(v.type)
        for v, takes in zip(inputs, instruction.takes, strict=True)
        if takes in (Takes.ELEMENT, Takes.VALUE)
    ]
    for position, (value, takes) in enumerate(zip(inputs, instruction.takes, strict=True)):
        if not _suits(value, takes, typed) or op.may_write(position) != takes.is_written:
            raise error_at(op, f"operand {position + 1} of `cuda.{name}` must be {takes.value}")
    gives = typed[0] if isinstance(instruction.gives, Takes) else instruction.gives
    if op.pure or [dtype_of(result.type) for result in op.results] != [gives] * (gives is not None):
        raise error_at(op, f"`cuda.{name}` gives {gives or 'nothing'}, and is not pure")
    is_bitwise = name.endswith(("and", "or", "xor"))
    if name.startswith("atomic_") and (typed[0].bits < 32 or (typed[0].is_float and is_bitwise)):
        raise error_at(op, f"`cuda.{name}` cannot update `{typed[0]}`", help="use a type of 32 or 64 bits")
    if name.startswith("reduce_"):
        if not is_bitwise if typed[0] is DType.BOOL else typed[0].bits < 32 or (typed[0].is_float and is_bitwise):
            raise error_at(op, f"`cuda.{name}` cannot combine `{typed[0]}`", help="convert the value first")
        counts = [literal_of(value) for value in inputs[1:]]
        if any(isinstance(count, int) and (count < 1 or count.bit_count() != 1) for count in counts):
            raise error_at(op, f"the count and the stride of `cuda.{name}` must be powers of two")


def _suits(value: ir.Value, takes: Takes, typed: list[DType]) -> bool:
    dtype = dtype_of(value.type)
    if is_buffer(value) != takes.is_buffer:
        return False
    match takes:
        case Takes.LITERAL:
            return dtype is DType.I32 and literal_of(value) in range(_MAX_LITERAL + 1)
        case Takes.I32 | Takes.BOOL:
            return dtype is (DType.I32 if takes is Takes.I32 else DType.BOOL)
        case Takes.INDEX:
            return is_index(value)
        case Takes.VALUE | Takes.ELEMENT:
            return dtype is typed[0] and not (is_buffer(value) and value.type.rank)
        case Takes.TILE:
            return level_of(value) is Level.REG
        case Takes.MBARRIER | Takes.NEW_MBARRIER:
            return dtype is DType.U64 and not value.type.rank and level_of(value) is Level.SHARED
    return True
