"""Make a function of each module that is repeated, and a loop of each run of calls that follow from one another.

t1 = f(t0, w1)          let h = t0
t2 = f(t1, w2)    =>    seq 2 |l| { h = f(h, w[l]) }        `w` is `w1` and `w2`, stacked
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.models.body import Body, ModuleCall, Statement
from texpr_mlir.frontend.models.indices import MARKER, SIZE_MARK, Index, Size, Symbol, atom_of, atoms_in, divide
from texpr_mlir.frontend.models.terms import Tensor

_LEAST_STATEMENTS = 2


@dataclass(eq=False)
class Block:
    """One call of a module."""

    call: ModuleCall
    statements: list[Statement]
    parameters: list[Tensor]
    results: list[Tensor]

    @property
    def text(self) -> str:
        """Equal for two blocks that one function can do."""
        whole = "\n".join([*(s.text for s in self.statements), *map(str, [*self.parameters, *self.results])])
        numbers: dict[str, int] = {}
        body = re.sub(MARKER, lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", whole)
        return f"{body} {[(len(t.shape), t.dtype) for t in (*self.parameters, *self.results)]}"


@dataclass(eq=False)
class Routine(Symbol):
    """A function. Its parameters and results have `shapes`, with a size where the blocks differ."""

    blocks: list[Block]
    shapes: list[list[Poly]] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)  # Of the model, which no shape gives.


def live(body: Body, results: Sequence[Tensor]) -> list[Statement]:
    """Those that a result or an update needs."""
    needed, kept = set(results), []
    for statement in reversed(body.statements):
        if any(tensor in needed or tensor.is_mut for tensor in statement.writes):
            kept.append(statement)
            needed.update(body.tensors_in(statement.text))
    return kept[::-1]


class Outliner:
    def __init__(self, body: Body, results: Sequence[Tensor]):
        self._body, self._statements = body, live(body, results)
        self._uses = Counter([*results, *(t for s in self._statements for t in body.tensors_in(s.text))])
        self._first = {t: s for s in reversed(self._statements) for t in s.writes if not t.is_mut}
        self._results = results
        self.routines: list[Routine] = []

    def run(self) -> list[Statement]:
        every = list(self._blocks(self._statements, 0))
        copies = Counter((block.call.kind, block.text) for block in every)
        repeated = {kind for (kind, _), count in copies.items() if count > 1 and kind != "Sequential"}
        steps = list(self._steps(self._statements, 0, repeated))
        alike = defaultdict(list)
        for step in steps:
            if isinstance(step, Block):
                alike[step.text].append(step)
        self.routines = [routine for blocks in alike.values() for routine in _routines(blocks)]
        routine_of: dict[object, Routine] = {block: routine for routine in self.routines for block in routine.blocks}
        statements: list[Statement] = []
        for routine, group in itertools.groupby(steps, key=routine_of.get):
            own: list[Any] = list(group)
            statements += own if routine is None else self._calls(routine, own)
        return statements

    def _groups(
        self, statements: Sequence[Statement], depth: int
    ) -> Iterator[tuple[ModuleCall | None, list[Statement]]]:
        for call, group in itertools.groupby(
            statements, key=lambda s: s.calls[depth] if depth < len(s.calls) else None
        ):
            yield call, list(group)

    def _blocks(self, statements: Sequence[Statement], depth: int) -> Iterator[Block]:
        for call, group in self._groups(statements, depth):
            if call is not None:
                yield from filter(None, [self._block(call, group)])
                yield from self._blocks(group, depth + 1)

    def _steps(self, statements: Sequence[Statement], depth: int, kinds: set[str]) -> Iterator[Statement | Block]:
        """The outermost calls of these kinds of module are blocks."""
        for call, group in self._groups(statements, depth):
            if call is None:
                yield from group
            elif call.kind in kinds and (block := self._block(call, group)):
                yield block
            else:
                yield from self._steps(group, depth + 1, kinds)

    def _block(self, call: ModuleCall, statements: list[Statement]) -> Block | None:
        uses = Counter(tensor for statement in statements for tensor in self._body.tensors_in(statement.text))
        own = {t: None for statement in statements for t in statement.writes if self._first.get(t) is statement}
        depends_on_data = any(not _is_of_sizes(extent) for tensor in uses for extent in tensor.shape)
        results = [tensor for tensor in own if self._uses[tensor] > uses[tensor]]
        if len(statements) < _LEAST_STATEMENTS or call.is_primitive or depends_on_data or not results:
            return None
        return Block(
            call, statements, sorted((t for t in uses if t not in own), key=lambda t: t.data is not None), results
        )

    def _calls(self, routine: Routine, blocks: list[Block]) -> Iterator[Statement]:
        while blocks:
            count = 1
            while count < len(blocks) and self._is_run(blocks[: count + 1]):
                count += 1
            run, blocks = blocks[:count], blocks[count:]
            if count > 1:
                yield from self._loop(routine, run)
            else:
                [block], results = run, ", ".join(map(str, run[0].results))
                target = f"({results})" if len(block.results) > 1 else results
                yield Statement(f"let {target} = {_call(routine, block.parameters)}", tuple(block.results))

    def _is_run(self, blocks: list[Block]) -> bool:
        """Each argument is the same throughout, the one result of the call before, or a weight of its own."""
        carried = []
        for given in zip(*(block.parameters for block in blocks), strict=True):
            is_own = all(
                self._is_only_in(t, [b]) and t.data is not None and not t.is_mut
                for t, b in zip(given, blocks, strict=True)
            )
            if len({tensor.shape for tensor in given}) > 1:
                return False
            if len(set(given)) > 1 and not is_own:
                carried.append(given)
        if len(carried) != 1 or any(len(block.results) != 1 for block in blocks):
            return False
        first, last = carried[0][0], blocks[-1].results[0]
        pairs = zip(carried[0][1:], itertools.pairwise(blocks), strict=True)
        is_chain = all(tensor is pair[0].results[0] and self._is_only_in(tensor, pair) for tensor, pair in pairs)
        return is_chain and (first.shape, first.dtype) == (last.shape, last.dtype)

    def _is_only_in(self, tensor: Tensor, blocks: Sequence[Block]) -> bool:
        return self._uses[tensor] == sum(str(tensor) in s.text for block in blocks for s in block.statements)

    def _loop(self, routine: Routine, blocks: list[Block]) -> Iterator[Statement]:
        step, [carried], arguments = Index(Poly(len(blocks))), blocks[-1].results, list[object]()
        carried.label = _shared([block.call.path for block in blocks]) or ("layers",)
        for given in zip(*(block.parameters for block in blocks), strict=True):
            if len(set(given)) == 1:
                arguments.append(given[0])
            elif given[1] is blocks[0].results[0]:
                arguments.append(carried)
                yield Statement(f"let {carried} = {given[0]}", (carried,))
            else:
                label = _shared([tensor.label for tensor in given]) or given[0].label
                stack = self._body.tensor((step.extent, *given[0].shape), given[0].dtype, label)
                stack.data = torch.stack([tensor.data for tensor in given])
                arguments.append(f"{stack}[{step}{', :' * len(given[0].shape)}]")
        yield Statement(f"seq {len(blocks)} |{step}| {{\n{carried} = {_call(routine, arguments)}\n}}", (carried,))


def _is_of_sizes(extent: Poly) -> bool:
    return not any(hasattr(atom, "reads") for atom in atoms_in(extent))


def _shared(labels: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(parts[0] for parts in zip(*labels, strict=False) if len(set(parts)) == 1)


def _call(routine: Routine, arguments: Sequence[object]) -> str:
    return f"{routine}({', '.join(map(str, [*arguments, *routine.sizes]))})"


def _scaled_down(extents: tuple[Poly, ...], names: dict[tuple[Poly, ...], Poly]) -> Poly | None:
    """As a stride makes them of a parameter's."""
    for (given, name), step in itertools.product(names.items(), map(Poly, range(2, 5))):
        if extents == tuple(divide(extent + step - 1, step) for extent in given):
            return divide(name + step - 1, step)
    return None


def _routines(blocks: list[Block]) -> list[Routine]:
    """One for all, if each extent of a result is the same in all, or follows from a parameter's. Else several."""
    routine, count = Routine(blocks), len(blocks[0].parameters)
    names: dict[tuple[Poly, ...], Poly] = {}
    for place, tensors in enumerate(zip(*([*block.parameters, *block.results] for block in blocks), strict=True)):
        routine.shapes.append([])
        for extents in zip(*(tensor.shape for tensor in tensors), strict=True):
            if len(set(extents)) > 1 and extents not in names:
                if place >= count and (found := _scaled_down(extents, names)) is not None:
                    names[extents] = found
                elif place >= count:
                    apart = defaultdict(list)
                    for block, extent in zip(blocks, extents, strict=True):
                        apart[extent].append(block)
                    return [routine for part in apart.values() for routine in _routines(part)]
                else:
                    names[extents] = Poly.atom(Size(f"N_{len(names) + 1}"))
            routine.shapes[-1].append(names.get(extents, extents[0]))
    given = {atom_of(extent) for shape in routine.shapes[:count] for extent in shape}
    known = [
        atom for shape in routine.shapes for extent in shape for atom in atoms_in(extent) if isinstance(atom, Size)
    ]
    spelt = [Size(name) for s in blocks[0].statements for name in re.findall(SIZE_MARK + r"(\w+)", s.text)]
    routine.sizes = [size for size in dict.fromkeys([*known, *spelt]) if size not in given]
    return [routine]
