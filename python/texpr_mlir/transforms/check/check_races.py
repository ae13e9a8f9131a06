"""Refuse a `par` in which two iterations provably touch one element, other than to read it or to reduce into it.

Where indices come from data nothing can be proved, and the reference and the simulator report the race instead. The
simulator also judges a schedule, and any loop whose iterations may synchronise.
"""

from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access
from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.dependences import Collision, collisions
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import ConsumeOp, InstructionOp, ParOp, ProduceOp
from texpr_mlir.dialect.places import line_of, place_of
from texpr_mlir.dialect.scopes import ARCH_ATTRIBUTE, pars_around
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import ancestors, nested


def check_races(function: func.FuncOp) -> None:
    errors: dict[object, Diagnostic] = {}
    for loop in nested(function, ParOp):
        if _is_judged(loop) and (race := next((c for c in collisions(loop) if _is_race(loop, c)), None)):
            errors.setdefault(race.first.op, _refusal(loop, race))
    if errors:
        raise CompileError(dict.fromkeys(errors.values()))


def _is_judged(loop: ParOp) -> bool:
    if has_effects_by_hand(loop) and any(par.scope is not None for par in (loop, *pars_around(loop))):
        return False
    is_schedule = any(ARCH_ATTRIBUTE in outer.attributes for outer in ancestors(loop))
    return loop.scope is None or not (is_schedule or nested(loop, (ProduceOp, ConsumeOp, GenericOp)))


def _is_race(loop: ParOp, collision: Collision) -> bool:
    first, second = collision.first, collision.second
    let = let_of(first.root)
    if any(isinstance(a.op, InstructionOp) for a in (first, second)) or (let is not None and choice_of(let, "manual")):
        return False
    if collision.is_reduction or (first.is_atomic and second.is_atomic and first.combiner is second.combiner):
        return False
    indices = Constraints(loop)
    for index in (*first.root_indices, *second.root_indices):
        indices.term(index)
    return indices.exact and collision.constraints.exact_inside


def _refusal(loop: ParOp, race: Collision) -> Diagnostic:
    constraints, name = race.constraints, buffer_name(race.first.buffer)
    element = {constraints.fresh(): constraints.term(index) for index in race.first.root_indices}
    values = constraints.example(race.differ(race.indices[0]), *(f"{a} = {b}" for a, b in element.items()))

    def iteration(access: Access, copy: int) -> str:
        point = ", ".join(f"{describe(i)} = {values[constraints.variable(i, copy)]}" for i in loop.indices)
        verb = "reads" if not access.writes else "updates" if access.reads else "writes"
        return f"iteration {point} {verb} it" + (f" at {line}" if (line := line_of(access.op)) else "")

    subscript = f"[{', '.join(str(values[variable]) for variable in element)}]" if element else ""
    writer = race.first if race.first.writes else race.second
    return Diagnostic(
        f"two iterations of a `par` race on `{name}{subscript}`",
        place_of(writer.op),
        (iteration(race.first, 0), iteration(race.second, 1)),
        "use `seq` if their order matters, or have both update it with one combining operator, such as `+=`",
    )
