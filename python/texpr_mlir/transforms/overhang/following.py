"""Walk a function in order, and find what must be masked so that no absent value reaches a result.

Each scalar has its absences in terms of the loops around it, and each `let` in terms of its elements' indices.
"""

from collections.abc import Iterable
from dataclasses import replace

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.accesses import Access, accesses_of
from texpr_mlir.analysis.expressions import leaves
from texpr_mlir.analysis.facts import branches_around
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.products import factors_of
from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.buffers import let_of, windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import INSTRUCTIONS, REDUCTIONS, By
from texpr_mlir.dialect.ops import BindOp, Edge, ElemwiseOp, InstructionOp, Kind, LetOp, ViewOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import blocks_of, is_defined_in, nested, only_reads
from texpr_mlir.transforms.overhang import arithmetic
from texpr_mlir.transforms.overhang.absences import (
    Absence,
    Absences,
    Presence,
    merged,
    overhangs_of,
    padded_room,
    room_of,
)
from texpr_mlir.transforms.overhang.footprints import Footprint, at_element

_IGNORE_ZERO = frozenset({Kind.ADD, Kind.OR, Kind.XOR})
_EXACT_ROUNDS = 2  # Of a loop. What is still new in a tensor after these is moving about in it.


class Follower:
    def __init__(self) -> None:
        self.values: dict[ir.Value, Absences] = {}
        self.skips: dict[ir.OpView, list[Absence]] = {}  # Where each op must not run.
        self.masks: dict[ir.OpView, list[Absence]] = {}  # Where its operand must be its combiner's identity.
        self._tensors: dict[ir.Value, Absences] = {}
        self._passing: set[tuple[ir.Value, Absence]] = set()  # Of writes left out: true of this iteration only.
        self._replaced: dict[ir.OpView, list[tuple[ir.Value, Absence]]] = {}  # Still there, if the branch is not taken.
        self._control: list[Absence] = []  # Of the conditions and bounds around.

    def follow(self, block: ir.Block) -> None:
        for op in block:
            if isinstance(op, ElemwiseOp):
                self.values[op.result] = arithmetic.of_function(op, self.values)
            elif isinstance(op, LetOp):
                self._tensors[op.result] = {}
            elif isinstance(op, ViewOp):
                if not op.is_window:
                    self._read(op)
            elif isinstance(op, BindOp):
                self._write(op)
            elif isinstance(op, InstructionOp | GenericOp):
                self._instruction(op)
            elif isinstance(op, scf.IfOp):
                self._branch(op)
            elif isinstance(op, scf.ConditionOp):
                self.skips[op] = self._known(op, self._of(op.operands))
            elif len(op.regions):
                self._loop(op)

    def _of(self, values: Iterable[ir.Value]) -> list[Absence]:
        return list(dict.fromkeys(absence for value in values for absence in self.values.get(value, ())))

    def _of_subscripts(self, access: Access) -> list[Absence]:
        own = access.op.operands[2:] if isinstance(access.op, BindOp) else access.op.operands
        return self._of([*own, *(value for window in windows_over(access.buffer) for value in window.operands)])

    def _is_ruled_out(self, absence: Absence) -> bool:
        return absence.presence is not Presence.IDLE and replace(absence, presence=Presence.ABSENT) in self._control

    def _known(self, op: ir.OpView, absences: Iterable[Absence]) -> list[Absence]:
        """Those that can hold at `op`, which is to be guarded against them."""
        found = [absence for absence in absences if not self._is_ruled_out(absence) and absence.can_hold(op)]
        for absence in found:
            if absence.gap is None or (absence.presence is Presence.MAYBE and not absence.lanes):
                raise _refusal(op, absence, "which elements hold it is not known here")
        return found

    def _read(self, op: ViewOp) -> None:
        [access] = accesses_of(op)
        views, subscripts = (op, *windows_over(op.base)), self._of_subscripts(access)
        padded = [p for view, level in zip(views, access.levels(), strict=True) for p in padded_room(view, level)]
        is_zero = all(view.pad is None for view in views)
        found = [*((absence, False) for absence in subscripts), *((a, is_zero) for a in overhangs_of(access))]
        for held, is_zero in self._tensors.get(access.root, {}).items():
            absence = at_element(held, access.root_indices).where(padded)
            if (absence.lanes and not absence.terms and not any(branches_around(op))) or absence.can_hold(op):
                found.append((absence, is_zero))
        if subscripts and any(s.edge is Edge.CHECK for view in views for s in view.subscripts):
            self.skips[op] = self._known(op, subscripts)
        self.values[op.result] = merged(pair for pair in found if not self._is_ruled_out(pair[0]))

    def _branch(self, op: scf.IfOp) -> None:
        tests = self._of(op.operands)
        checks = any(s.edge is Edge.CHECK for view in nested(op, ViewOp) for s in view.subscripts)
        guards = [] if only_reads(op) and not checks else tests
        self.skips[op] = self._known(op, (a for a in guards if a.presence is not Presence.IDLE))
        outer = self._control
        self._control = [*outer, *self.skips[op], *(a for a in guards if a.presence is Presence.IDLE)]
        for block in blocks_of(op):
            self.follow(block)
            self._leave(op)
        self._control = outer
        for root, absence in self._replaced.pop(op, []):
            self._tensors[root].setdefault(absence.doubted, False)
        for number, result in enumerate(op.results):
            sides = (self.values.get(list(block)[-1].operands[number], {}) for block in blocks_of(op))
            inputs = [dict.fromkeys(tests, False), *(_outside(op, side) for side in sides)]
            self.values[result] = arithmetic.of_choice(op, op.operands[0], inputs)

    def _loop(self, op: ir.OpView) -> None:
        self.skips[op] = self._known(op, self._of(op.operands))
        outer, rounds = self._control, 0
        while True:
            self._control = [*outer, *self.skips[op]]
            start = {root: dict(held) for root, held in self._tensors.items() if not is_defined_in(root, op)}
            for block in blocks_of(op):
                self.follow(block)
                self._control += self.skips.get(list(block)[-1], []) if isinstance(op, scf.WhileOp) else []
            self._leave(op)
            rounds += 1
            again = {}
            for root, first in start.items():
                last = self._tensors[root].items()
                if rounds > _EXACT_ROUNDS:
                    last = merged((a if a in first else a.lost, is_zero) for a, is_zero in last).items()
                again[root] = merged([*first.items(), *last])
            if again == start:
                break
            self._tensors = again
        self._control = outer

    def _leave(self, op: ir.OpView) -> None:
        for root, held in self._tensors.items():
            if held:
                kept = {a: zero for a, zero in held.items() if (root, a) not in self._passing or not a.depends_on(op)}
                self._tensors[root] = _outside(op, kept)

    def _write(self, op: BindOp) -> None:
        [access] = accesses_of(op)
        value, subscripts = self.values.get(op.value, {}), self._of_subscripts(access)
        if not (value or subscripts or self._control or self._tensors.get(access.root)):
            return
        room = room_of(access)

        def can_land(absence: Absence) -> bool:
            return not self._is_ruled_out(absence) and absence.can_hold(op, *room)

        idle = [(absence, False) for absence in self._control if absence.presence is Presence.IDLE]
        skips = self.skips[op] = self._known(op, filter(can_land, subscripts))
        value = {a: is_zero for a, is_zero in merged([*value.items(), *idle]).items() if a not in skips and can_land(a)}
        write = _write_result if let_of(op.base) is None else self._write_tensor
        left_out = [a for a in write(access, value) if not (value[a] and op.combiner in _IGNORE_ZERO)]
        self.masks[op] = self._known(op, left_out)

    def _write_tensor(self, access: Access, value: Absences) -> list[Absence]:
        """Note what a `let` now holds, and give the absences under which the write is left out."""
        op, root, footprint = access.op, access.root, Footprint(access)
        old = {held: at_element(held, access.root_indices) for held in self._tensors[root]}
        is_update = op.combiner is not None or _reads_itself(access)
        if not is_update:
            self._overwrite(access, footprint, old, value)
        else:
            for held, absence in old.items():
                self._tensors[root][held] &= value.get(absence, False) and op.combiner is not None
        left_out = []
        for absence, is_zero in value.items():
            repeats = footprint.repeats(absence)
            if is_update and op.combiner is None and absence in old.values():
                continue
            if is_update:
                is_idle = self._mark_idle(access, footprint, absence) or absence in old.values()
                is_product = op.combiner is Kind.ADD and factors_of(op.value)  # Too dear to mask for an idle sum.
                if repeats or not (is_idle and (is_product or absence.presence is Presence.IDLE)):
                    left_out.append(absence)
            elif repeats and not footprint.stages(absence):
                self._mark_idle(access, footprint, absence)
                self._mark_passing(root, footprint.of_elements(absence))
                left_out.append(absence)
            else:
                held = footprint.of_elements(absence)
                self._passing.discard((root, held))
                self._tensors[root][held] = is_zero and self._tensors[root].get(held, True)
        for absence in self._control:
            if absence.presence is not Presence.IDLE:
                self._mark_idle(access, footprint, absence)
        return left_out

    def _overwrite(self, access: Access, footprint: Footprint, old: dict[Absence, Absence], value: Absences) -> None:
        tensor = self._tensors[access.root]
        for held, absence in old.items():
            if self._is_ruled_out(absence):
                continue
            if footprint.replaces(absence):
                del tensor[held]
                if footprint.branch is not None:
                    self._replaced.setdefault(footprint.branch, []).append((access.root, held))
            elif again := [zero for a, zero in value.items() if a == absence or footprint.of_elements(a) == held]:
                tensor[held] &= all(again)
            elif held.presence is Presence.ABSENT and absence.can_hold(access.op, *room_of(access)):
                is_zero = tensor.pop(held)
                tensor[held.lost] = is_zero and tensor.get(held.lost, True)

    def _mark_passing(self, root: ir.Value, held: Absence) -> None:
        self._passing.add((root, held))
        self._tensors[root][held] = False

    def _mark_idle(self, access: Access, footprint: Footprint, absence: Absence) -> bool:
        """An update is left out. Whether there are elements that it never reaches, and nothing else did either."""
        tensor = self._tensors[access.root]
        if absence.when or absence.gap is None:
            return False
        if absence.lanes and any(index != absence.counter for index in footprint.repeats(absence)):
            self._mark_passing(access.root, footprint.of_elements(absence.idle, is_conditional=False))
        if (whole := footprint.throughout(absence)) is None:
            return False
        new = footprint.of_elements(whole.idle, is_conditional=False)
        for held in [held for held in tensor if (access.root, held) not in self._passing]:
            if held.gap is None or new.gap is None or held.counter != new.counter or held == new:
                continue
            lead = (held.gap - new.gap).constant  # Positive if `held` is absent sooner, so that `new` reaches more.
            if held.presence is Presence.IDLE and (lead is None or lead > 0):
                del tensor[held]
            if held.presence is not Presence.IDLE or lead is None or lead < 0:
                return False
        tensor[new] = False
        return True

    def _instruction(self, op: ir.OpView) -> None:
        accesses = accesses_of(op)
        absences = self._of(op.operands) + [a for access in accesses for a in self._of_subscripts(access)]
        held = [a for access in accesses for a in (*self._tensors.get(access.root, ()), *overhangs_of(access))]
        name = op.callee.value if isinstance(op, InstructionOp) else ""
        if held and name in ("tma_load", "tma_store", "cp_async"):
            self._copy(op, *accesses[:2])
        elif held and not name.startswith("atomic_"):
            raise _refusal(op, held[0], "this takes whole slices, of which no part can be left out")
        sure = [absence for absence in absences if absence.presence is not Presence.IDLE]
        if name in REDUCTIONS:
            self.masks[op] = self._known(op, absences)
            absences = []
        elif name in INSTRUCTIONS and INSTRUCTIONS[name].by is By.WARP:
            if found := self._known(op, sure):
                raise _refusal(op, found[0], "all the lanes of a warp take part in this")
            absences = []
        elif name and not op.pure:
            self.skips[op] = self._known(op, absences)
        for result in op.results:
            self.values[result] = dict.fromkeys(absences, False)

    def _copy(self, op: ir.OpView, target: Access, source: Access) -> None:
        """Of one slice to another of its shape, so that the two share their dimensions."""
        inside = [(at_element(a, source.root_indices), zero) for a, zero in self._tensors.get(source.root, {}).items()]
        value = merged([*inside, *((absence, True) for absence in overhangs_of(source))])
        value = {absence: is_zero for absence, is_zero in value.items() if absence.can_hold(op, *room_of(target))}
        if let_of(target.buffer) is not None:
            footprint = Footprint(target)
            old = {held: at_element(held, target.root_indices) for held in self._tensors[target.root]}
            self._overwrite(target, footprint, old, value)
            stored = ((footprint.of_elements(absence), is_zero) for absence, is_zero in value.items())
            self._tensors[target.root] = merged([*self._tensors[target.root].items(), *stored])
        elif sure := [absence for absence in value if absence.presence is not Presence.IDLE]:
            raise _refusal(op, sure[0], "this copies whole slices, of which no part can be left out")


def _write_result(access: Access, value: Absences) -> list[Absence]:
    """The absences under which a write to an argument or a result is left out."""
    op, own = access.op, [leaf for index in access.root_indices for leaf in leaves(index)]
    left_out = []
    for absence in value:
        if absence.presence is not Presence.ABSENT and absence.lanes and all(lane in own for lane in absence.lanes):
            continue  # Each lane has an element of its own.
        if absence.is_stored and not absence.lanes and op.combiner is None and not _reads_itself(access):
            if absence.presence is Presence.IDLE:
                continue
            raise _refusal(op, absence, f"this element of `{buffer_name(op.base)}` would be left unwritten")
        left_out.append(absence)
    return left_out


def _outside(op: ir.OpView, absences: Absences) -> Absences:
    """What can still be said after `op`."""
    found = []
    for absence, is_zero in absences.items():
        if any(is_defined_in(test, op) for test, _ in absence.when):
            absence = absence.doubted
        if not absence.depends_on(op):
            found.append((absence, is_zero))
        elif absence.presence is not Presence.IDLE:
            found.append((absence.lost, is_zero))
    return merged(found)


def _reads_itself(write: Access) -> bool:
    """As `m = max(m, x[i])` does."""
    reads = (op for op in slice_of([write.op.value], lambda _: False) if isinstance(op, ViewOp))
    accesses = (access for op in reads for access in accesses_of(op))
    return any(access.root == write.root and access.root_indices == write.root_indices for access in accesses)


def _refusal(op: ir.OpView, absence: Absence, reason: str) -> CompileError:
    return error_at(
        op,
        f"what a partial tile reads beyond the end of `{absence.source}` could change a result here",
        f"it cannot be left out, since {reason}",
        help=f"read `{absence.source}` with `pad(..., value)`, to say what lies beyond it, or guard the read with `if`",
    )
