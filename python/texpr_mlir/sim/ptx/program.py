"""Links a kernel: looks up names, places variables, inlines calls and orders the instructions."""

import re
from collections import ChainMap
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.ptx import syntax
from texpr_mlir.sim.ptx.operands import Address, Literal, Operand, Register, Sink, Special, Symbol, Vector
from texpr_mlir.sim.ptx.order import loop_order
from texpr_mlir.sim.ptx.spaces import LOCAL_WINDOW, PARAM_WINDOW, align
from texpr_mlir.sim.ptx.types import Type, parse_integer

STATIC_SHARED, DYNAMIC_SHARED = "<static shared>", "<dynamic shared>"


@dataclass
class Statement:
    """`next` and `targets` index `Program.statements`. `next` is None if no lane falls through."""

    site: Site
    guard: Register | None
    operands: tuple[Operand, ...]
    targets: tuple[int, ...] = ()
    next: int | None = None


@dataclass(frozen=True)
class Program:
    """`parameters` holds an offset and a size in bytes for each. `static_shared_bytes` ends where dynamic starts."""

    name: str
    target: str
    statements: list[Statement]
    register_types: list[Type]
    parameters: list[tuple[int, int]]
    static_shared_bytes: int
    local_bytes: int
    tuning: dict[str, tuple[int, ...]]

    @property
    def parameter_bytes(self) -> int:
        return sum(self.parameters[-1]) if self.parameters else 0

    @cached_property
    def cluster_blocks(self) -> int:
        along_x, *others = self.tuning.get("reqnctapercluster", (1,))
        if any(extent != 1 for extent in others):
            raise Fault(f"the simulator has clusters only along x, and `{self.name}` asks for {(along_x, *others)}")
        return along_x

    @cached_property
    def has_swaps(self) -> bool:
        return any(".cas" in statement.site.opcode for statement in self.statements)


def link(module: syntax.Module, name: str) -> Program:
    return _Linker(module).link(module.functions[name])


@dataclass(frozen=True)
class _Frame:
    """What a scope can name. A label is a number, given out before its place is known."""

    values: ChainMap[str, Operand | syntax.Registers]
    labels: ChainMap[str, int | tuple[str, ...]]
    callers: tuple[str, ...]
    return_label: int | None = None


class _Linker:
    def __init__(self, module: syntax.Module):
        self.module = module
        self.statements: list[Statement] = []
        self.label_places: list[int] = []
        self.register_types: list[Type] = []
        self.shared: dict[int, Operand] = {}
        self.shared_bytes = 0
        self.dynamic_alignment_bytes = 1
        self.local_bytes = 0

    def link(self, entry: syntax.Function) -> Program:
        frame = _Frame(ChainMap(), ChainMap(), (entry.name,))
        parameters, end = [], 0
        for parameter in entry.parameters:
            offset = align(end, parameter.alignment_bytes)
            parameters.append((offset, parameter.size_bytes))
            frame.values[parameter.name] = Literal(str(PARAM_WINDOW + offset))
            end = offset + parameter.size_bytes
        self._scope(entry.body, frame)
        if not self.statements:
            raise Fault(f"the kernel `{entry.name}` has no instructions")
        self.statements.append(Statement(replace(self.statements[-1].site, opcode="exit"), None, ()))
        shared_bytes = align(self.shared_bytes, self.dynamic_alignment_bytes)
        local_bytes = align(self.local_bytes, 16)
        target, types = self.module.target, self.register_types
        return Program(entry.name, target, self._ordered(), types, parameters, shared_bytes, local_bytes, entry.tuning)

    def _scope(self, scope: syntax.Scope, outer: _Frame) -> None:
        frame = _Frame(outer.values.new_child(), outer.labels.new_child(), outer.callers, outer.return_label)
        for item in scope:
            if isinstance(item, syntax.Label):
                frame.labels[item.name] = item.targets or self._new_label()
        for item in scope:
            if isinstance(item, syntax.Instruction):
                try:
                    self._instruction(item, frame)
                except Fault as fault:
                    fault.site = fault.site or item.site
                    raise
            elif isinstance(item, syntax.Label):
                if isinstance(label := frame.labels[item.name], int):
                    self.label_places[label] = len(self.statements)
            elif isinstance(item, syntax.Registers):
                frame.values[item.name + "<>" * item.numbered] = item
            elif isinstance(item, syntax.Variable):
                frame.values[item.name] = self._place(item)
            else:
                self._scope(item, frame)

    def _new_label(self) -> int:
        self.label_places.append(-1)
        return len(self.label_places) - 1

    def _place(self, variable: syntax.Variable) -> Operand:
        if variable.space in ("global", "const"):
            return Symbol(variable.name)
        if variable.space != "shared":
            offset = align(self.local_bytes, variable.alignment_bytes)
            self.local_bytes = offset + variable.size_bytes
            return Literal(str(LOCAL_WINDOW + offset))
        if not variable.size_bytes:
            self.dynamic_alignment_bytes = max(self.dynamic_alignment_bytes, variable.alignment_bytes, 16)
            return Symbol(DYNAMIC_SHARED)
        if id(variable) not in self.shared:  # A function that is inlined twice still has one copy.
            offset = align(self.shared_bytes, variable.alignment_bytes)
            self.shared_bytes = offset + variable.size_bytes
            self.shared[id(variable)] = Symbol(STATIC_SHARED, offset)
        return self.shared[id(variable)]

    def _instruction(self, instruction: syntax.Instruction, frame: _Frame) -> None:
        site, texts = instruction.site, instruction.operands
        guard = self._operand(instruction.guard, frame) if instruction.guard else None
        if not isinstance(guard, Register | None):
            raise Fault(f"the guard `{instruction.guard}` is not a register")
        mnemonic = site.opcode.partition(".")[0]
        if mnemonic == "call":
            self._inline(site, guard, texts, frame)
        elif mnemonic in ("bra", "brx"):
            operands = tuple(self._operand(text, frame) for text in texts[:-1])
            self.statements.append(Statement(site, guard, operands, self._targets(texts[-1], frame)))
        elif mnemonic == "ret" and frame.return_label is not None:
            self.statements.append(Statement(site, guard, (), (frame.return_label,)))
        else:
            self.statements.append(Statement(site, guard, tuple([self._operand(text, frame) for text in texts])))

    def _targets(self, name: str, frame: _Frame) -> tuple[int, ...]:
        label = frame.labels.get(name)
        if label is None:
            raise Fault(f"there is no label `{name}`")
        return (label,) if isinstance(label, int) else tuple(self._targets(each, frame)[0] for each in label)

    def _inline(self, site: Site, guard: Register | None, texts: tuple[str, ...], frame: _Frame) -> None:
        name = next(text for text in texts if text[0] != "(")
        callee = self.module.functions.get(name)
        names = [each for text in texts if text[0] == "(" for each in text[1:-1].split(",") if each]
        if callee is None and name == "vprintf":
            operands = tuple(self._operand(actual, frame) for actual in names)
            self.statements.append(Statement(replace(site, opcode=name), guard, operands))
            return
        if callee is None or name in frame.callers:
            raise Fault(f"cannot call `{name}`: the simulator runs only direct calls that do not recurse")
        formals = [variable.name for variable in callee.results + callee.parameters]
        if len(names) != len(formals):
            raise Fault(f"`{name}` has {len(formals)} parameters and results, and this call has {len(names)}")
        start, end = self._new_label(), self._new_label()
        self.statements.append(Statement(site, guard, (), (start,)))
        if guard:
            self.statements.append(Statement(replace(site, opcode="bra"), None, (), (end,)))
        first = self.label_places[start] = len(self.statements)
        values: dict[str, Operand | syntax.Registers]
        values = {formal: self._operand(actual, frame) for formal, actual in zip(formals, names, strict=True)}
        self._scope(callee.body, _Frame(ChainMap(values), ChainMap(), (*frame.callers, name), end))
        self.label_places[end] = len(self.statements)
        for statement in self.statements[first:]:
            statement.site = replace(statement.site, source=statement.site.source or site.source)

    def _operand(self, text: str, frame: _Frame) -> Operand:
        for values in frame.values.maps:
            found = values.get(text) or values.get(text.rstrip("0123456789") + "<>")
            if isinstance(found, syntax.Registers):
                self.register_types.append(found.type)
                found = values[text] = Register(len(self.register_types) - 1, text, found.type.size_bytes)
            if found:
                return found
        if text[0] in "-0123456789":
            return Literal(text)
        if text[0] == "[":
            place, _, coordinates = text[1:-1].partition(",")
            base, _, offset = place.partition("+")
            vector = tuple(self._operand(each, frame) for each in re.findall(r"[^{},]+", coordinates))
            return Address(self._operand(base, frame), parse_integer(offset or "0"), vector)
        if text[0] == "{" or "|" in text:
            return Vector(tuple([self._operand(each, frame) for each in re.findall(r"[^{},|]+", text)]))
        if text[0] == "!" and isinstance(predicate := self._operand(text[1:], frame), Register):
            return replace(predicate, negated=True)
        if "+" in text:
            name, _, offset = text.partition("+")
            variable = self._operand(name, frame)
            if isinstance(variable, Symbol):
                return Symbol(variable.name, variable.offset_bytes + parse_integer(offset))
            if isinstance(variable, Literal):
                return Literal(str(parse_integer(variable.text) + parse_integer(offset)))
        if text in self.module.variables:
            return self._place(self.module.variables[text])
        if text == "_":
            return Sink()
        if text[0] == "%" or text == "WARP_SZ":
            return Special(text)
        raise Fault(f"`{text}` is not declared")

    def _ordered(self) -> list[Statement]:
        statements = self.statements
        starts = {0}
        for at, statement in enumerate(statements):
            statement.targets = tuple(self.label_places[label] for label in statement.targets)
            leaves = statement.targets or statement.site.opcode in ("ret", "ret.uni", "exit", "trap")
            statement.next = None if leaves and not statement.guard else at + 1
            if leaves:
                starts.update((at + 1, *statement.targets))
        ends = dict(pairwise(sorted(starts)))
        lasts = {start: statements[end - 1] for start, end in ends.items()}
        successors = {at: [*last.targets, *([] if last.next is None else [last.next])] for at, last in lasts.items()}
        order = [at for start in loop_order(successors, 0) for at in range(start, ends[start])]
        renumbered = {old: new for new, old in enumerate(order)}
        for statement in (statements[at] for at in order):
            statement.targets = tuple(renumbered[target] for target in statement.targets)
            statement.next = None if statement.next is None else renumbered[statement.next]
        return [statements[at] for at in order]
