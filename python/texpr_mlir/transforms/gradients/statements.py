"""A program as a tree of statements whose expressions are terms. Nothing in it is changed in place."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from mlir import ir

from texpr_mlir.dialect.hints import Origin
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, tensor_of
from texpr_mlir.transforms.terms.algebra import Form, Term, reads_in

Block = tuple["Statement", ...]
_Statement = TypeVar("_Statement", bound="Statement")


@dataclass(frozen=True, eq=False)
class Statement:
    """Its fields hold terms, ranges, tensors, blocks, and tuples of those."""

    origin: Origin = field(default_factory=Origin.current, kw_only=True)

    @property
    def terms(self) -> list[Term]:
        """Those that it evaluates itself."""
        return _bounds(self.domain)

    @property
    def domain(self) -> tuple[Range, ...]:
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def with_blocks(self, *blocks: Sequence["Statement"]) -> Self:
        return self

    @property
    def sources(self) -> Sequence[Tensor]:
        """What it reads other than by its terms and blocks."""
        return ()

    @property
    def targets(self) -> Sequence[Tensor]:
        return ()

    @cached_property
    def own_reads(self) -> dict[Tensor, None]:
        return dict.fromkeys([*map(tensor_of, reads_in(self.terms)), *self.sources])

    @cached_property
    def reads(self) -> dict[Tensor, None]:
        """The roots, in its blocks too."""
        inner = (tensor for block in self.blocks for statement in block for tensor in statement.reads)
        return dict.fromkeys([*(tensor.root for tensor in self.own_reads), *inner])

    @cached_property
    def writes(self) -> dict[Tensor, None]:
        inner = (tensor for block in self.blocks for statement in block for tensor in statement.writes)
        return dict.fromkeys([*(tensor.root for tensor in self.targets), *inner])

    @cached_property
    def touched(self) -> list[Tensor]:
        """The roots that it reads, writes or declares."""
        return [*self.reads, *self.writes, *(tensor.root for tensor in declared_in([self]))]


def _bounds(ranges: Iterable[Range]) -> list[Term]:
    return [bound for range_ in ranges for bound in (range_.lower, range_.upper)]


@dataclass(frozen=True, eq=False)
class Let(Statement):
    tensor: Tensor

    @property
    def terms(self) -> list[Term]:
        return [*self.tensor.extents, *(self.tensor.window.operands if self.tensor.window else ())]


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """For all points of `ranges` at once: `target combiner= value`, which `reducer` first totals over `reduced`."""

    target: Term
    value: Term
    ranges: tuple[Range, ...] = ()
    reduced: tuple[Range, ...] = ()
    reducer: Kind | None = None
    combiner: Kind | None = None
    is_atomic: bool = False

    @property
    def tensor(self) -> Tensor:
        return tensor_of(self.target)

    @property
    def domain(self) -> tuple[Range, ...]:
        return (*self.ranges, *self.reduced)

    @property
    def terms(self) -> list[Term]:
        return [*_bounds(self.domain), *self.target.indices, self.value]

    @property
    def targets(self) -> Sequence[Tensor]:
        return (self.tensor,)

    @cached_property
    def is_whole(self) -> bool:
        """Whether it writes each element of a root once."""
        bounds = {range_.index: range_ for range_ in self.ranges}
        for index, extent in zip(self.target.indices, self.tensor.extents, strict=True):
            range_ = bounds.pop(index.detail, None) if index.kind is Form.INDEX else None
            is_single = index.number == 0 and extent.number == 1
            if not is_single and not (range_ and range_.lower.number == 0 and spans(range_.upper, extent)):
                return False
        return not bounds and self.tensor.window is None

    @property
    def defines(self) -> bool:
        """Whether nothing is left of what its tensor held."""
        return self.is_whole and self.combiner is None


def spans(upper: Term, extent: Term) -> bool:
    """Whether a range from 0 is exactly a dimension."""
    return upper is extent or (
        extent.kind is Kind.MAX and (extent.operands[0], extent.operands[1].number) == (upper, 0)
    )


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """A `par`, or a `seq` for each range."""

    ranges: tuple[Range, ...]
    body: Block
    is_parallel: bool
    goes_down: bool = False
    attributes: Mapping[str, ir.Attribute] = field(default_factory=dict)

    @property
    def domain(self) -> tuple[Range, ...]:
        return self.ranges

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, *blocks: Sequence[Statement]) -> Self:
        return replace(self, body=tuple(blocks[0]))


@dataclass(frozen=True, eq=False)
class Branch(Statement):
    condition: Term
    then: Block
    otherwise: Block = ()

    @property
    def terms(self) -> list[Term]:
        return [self.condition]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    def with_blocks(self, *blocks: Sequence[Statement]) -> Self:
        return replace(self, then=tuple(blocks[0]), otherwise=tuple(blocks[1]))


@dataclass(frozen=True, eq=False)
class Repeat(Statement):
    """A `while` that holds a `grad`. It runs `test`, and then `body` if the scalar `holds` is true."""

    test: Block
    holds: Tensor
    body: Block

    @property
    def sources(self) -> Sequence[Tensor]:
        return (self.holds,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.test, self.body

    def with_blocks(self, *blocks: Sequence[Statement]) -> Self:
        return replace(self, test=tuple(blocks[0]), body=tuple(blocks[1]))


@dataclass(frozen=True, eq=False)
class Opaque(Statement):
    """An op that is copied as it stands, with `given` for the values that it has `captured`. `what` names its kind."""

    op: Any
    what: str
    captured: tuple[Any, ...]
    given: tuple[Term | Tensor, ...]
    changed: tuple[Tensor, ...]
    results: tuple[Tensor, ...] = ()
    has_effects: bool = False

    @property
    def terms(self) -> list[Term]:
        return [item for item in self.given if isinstance(item, Term)]

    @property
    def sources(self) -> Sequence[Tensor]:
        return [item for item in self.given if isinstance(item, Tensor)]

    @property
    def targets(self) -> Sequence[Tensor]:
        return (*self.changed, *self.results)


@dataclass(frozen=True, eq=False)
class Derivative(Statement):
    """It does nothing. On the way back, `rule` finds the `gradients` of `inputs` from the `seeds` of `outputs`."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    seeds: tuple[Tensor, ...]
    gradients: tuple[Tensor, ...]
    rule: Block

    @property
    def sources(self) -> Sequence[Tensor]:
        own = {*self.seeds, *declared_in(self.rule)}
        used = [tensor for statement in walk(self.rule) for tensor in statement.own_reads]
        bases = [tensor_of(tensor.window) for tensor in declared_in(self.rule) if tensor.window]
        return [tensor for tensor in dict.fromkeys([*self.inputs, *used, *bases, *self.gradients]) if tensor not in own]


@dataclass(frozen=True, eq=False)
class Grad(Statement):
    loss: Tensor
    inputs: tuple[Tensor, ...]
    results: tuple[Tensor, ...]

    @property
    def sources(self) -> Sequence[Tensor]:
        return (self.loss, *self.inputs)

    @property
    def targets(self) -> Sequence[Tensor]:
        return self.results


@dataclass(frozen=True, eq=False)
class Cut(Statement):
    """The stub reads `value` back, and it is `size` from here on. One that `is_optional` needs a use of that size."""

    size: Term
    value: Term
    is_optional: bool = False

    @property
    def terms(self) -> list[Term]:
        return [self.value]


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from walk(inner)


def declared_in(block: Iterable[Statement]) -> list[Tensor]:
    return [statement.tensor for statement in walk(block) if isinstance(statement, Let)]


def has_grad(block: Iterable[Statement]) -> bool:
    return any(isinstance(statement, Grad) for statement in walk(block))


def writers_of(
    statement: Statement, tensor: Tensor, loops: tuple[Loop, ...] = ()
) -> list[tuple[Statement, tuple[Loop, ...]]]:
    """With the loops around each."""
    if tensor not in statement.writes or not statement.blocks:
        return [(statement, loops)] * (tensor in statement.writes)
    loops = (*loops, statement) if isinstance(statement, Loop) else loops
    return [found for block in statement.blocks for inner in block for found in writers_of(inner, tensor, loops)]


def set_to(f: Formulas, tensor: Tensor, value: Term, combiner: Kind | None = None) -> Assign:
    """`value` is in terms of the tensor's own indices."""
    value = f.cast(value, tensor.element) if combiner is None else value
    return Assign(f.element(tensor), value, f.ranges_of(tensor), combiner=combiner)


def definitions_in(block: Sequence[Statement]) -> dict[Tensor, Assign]:
    """The tensors that only one statement of a block writes, whole and from others."""
    writers: dict[Tensor, list[Statement]] = {}
    for statement in block:
        for tensor in statement.writes:
            writers.setdefault(tensor, []).append(statement)
    return {
        tensor: only
        for tensor, (only, *others) in writers.items()
        if not others and isinstance(only, Assign) and only.defines and tensor not in only.reads
    }


def rebuilt(
    block: Sequence[Statement], change: Callable[[Statement, Statement], Iterable[Statement]]
) -> list[Statement]:
    """`change` takes each statement at any depth, and the same with its blocks rebuilt. It gives what stands for it."""
    pairs = ((old, old.with_blocks(*(rebuilt(inner, change) for inner in old.blocks))) for old in block)
    return [statement for old, new in pairs for statement in change(old, new)]


def with_each(statement: _Statement, kind: Any, change: Callable[[Any], Any]) -> _Statement:
    """`change` takes each term, range or tensor of this kind in its fields, but none in its blocks."""

    def changed(item: Any) -> Any:
        if isinstance(item, kind):
            return change(item)
        if isinstance(item, Range):
            return replace(item, lower=changed(item.lower), upper=changed(item.upper))
        return tuple(map(changed, item)) if isinstance(item, tuple) else item

    return replace(statement, **{name: changed(getattr(statement, name)) for name in statement.__dataclass_fields__})


class Renaming:
    """Puts other tensors in place of some. With `renews`, each that the statements declare is replaced by a new one."""

    def __init__(self, f: Formulas, tensors: Mapping[Tensor, Tensor], *, renews: bool = False):
        self._f, self.tensors, self._renews = f, dict(tensors), renews

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return self.tensors.get(item, item)

        def renamed(read: Term) -> Term | None:
            return self._f.redirected(read, self(tensor_of(read))) if tensor_of(read) in self.tensors else None

        return self._f.with_reads(item, renamed)

    def block(self, block: Iterable[Statement]) -> list[Statement]:
        return [self.statement(statement) for statement in block]

    def statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Let):
            old = statement.tensor
            new = replace(old, extents=tuple(map(self, old.extents)), window=old.window and self(old.window))
            if self._renews or (new.extents, new.window) != (old.extents, old.window):
                self.tensors[old] = new
        if isinstance(statement, Derivative):
            statement = replace(statement, rule=tuple(self.block(statement.rule)))
        blocks = [self.block(block) for block in statement.blocks]
        return with_each(statement, Term | Tensor, self).with_blocks(*blocks)
