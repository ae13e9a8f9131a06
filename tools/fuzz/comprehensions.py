"""Statements on whole tensors: comprehensions, slices, calls and `cumsum`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz import expressions
from tools.fuzz.arithmetic import Unfit, computed_in, convert
from tools.fuzz.draft import Draft, Part, Scope
from tools.fuzz.expressions import anchor, operator_for, term_for, value
from tools.fuzz.oracle import Expression, Tensor, apply, cast, listed, literal, named, read, respelled
from tools.fuzz.statements import Index, Statement, comprehend, declare, evaluation, sequence

_MAX_COLLISIONS = 1100
_erf = np.vectorize(math.erf, otypes=[float])
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ["sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos"]},
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "pow": np.power,
    "atan2": np.arctan2,
}


def where(statement: Statement, indices: Sequence[Index]) -> Statement:
    clauses = ", ".join(f"{index} in {index.range_text}" for index in indices)
    return statement.respelled(f"{statement.text} where {clauses}") if indices else statement


def values_of(indices: Sequence[Index]) -> list[Expression]:
    return [index.value for index in indices]


def _anchored(draft: Draft, scope: Scope, indices: Sequence[Index]) -> Expression:
    first = anchor(draft, scope, draft.shuffled(indices) if draft.chance(0.3) else indices)
    return apply(draft.pick(["*", "+", "-", "max"]), first, value(draft, scope)) if draft.chance(0.75) else first


def _reduced(draft: Draft, scope: Scope, count: int) -> list[Index]:
    indices = []
    for _ in range(count):
        index = draft.index(draft.extent())
        indices.append(expressions.narrowed(draft, scope, index) if draft.chance(0.25) else index)
        scope = scope.with_indices(indices[-1:], "()")
    return indices


def update(draft: Draft, scope: Scope, part: Part) -> Statement:
    """A map or a reduction into `part`, which it may also read."""
    tensor, kept = part.tensor, [draft.index(extent) for extent in part.free_extents]
    operator = part.only_operator or (operator_for(draft, tensor.dtype) if draft.chance(0.55) else "")
    is_reset = bool(operator) and not part.only_operator and draft.chance(0.6)
    if kept and not is_reset and draft.chance(0.15):
        kept[-1] = replace(kept[-1], low=literal(1))
    reduced = _reduced(draft, scope.with_indices(kept, "()"), draft.pick([1, 1, 1, 2, 0]) if operator else 0)
    inner = scope.with_indices([*kept, *reduced], "()")
    term = term_for(_anchored(draft, inner, [*kept[:2], *reduced]), operator, tensor.dtype)
    cleared = part.owned if is_reset else None
    statement = comprehend(tensor, part.filled(values_of(kept)), operator, term, [*kept, *reduced], cleared)
    # `where` also keeps a guarded or shifted read from having a say in the range.
    return where(statement, [index for index in [*kept, *reduced] if not index.is_whole or draft.chance(0.2)])


def add_update(draft: Draft) -> None:
    writable = [part for part in draft.scope.parts if part.is_writable]
    part = draft.pick(writable) if writable and draft.chance(0.35) else Part.whole(draft.destination(draft.shape()))
    draft.add(update(draft, draft.scope, part))


def _define(draft: Draft, kept: Sequence[Index], operator: str, term: Expression, reduced: Sequence[Index]) -> Tensor:
    """A new name on the left, with the type and shape that are inferred for it."""
    is_position = operator.startswith("arg")
    dtype = DType.I32 if is_position else term.dtype
    tensor = Tensor(draft.name("t"), dtype, tuple(index.extent for index in kept), may_keep_precision=True)
    cleared = [None] * len(kept) if operator and not is_position else None
    statement = comprehend(tensor, values_of(kept), operator, term, [*kept, *reduced], cleared)
    draft.add(sequence(declare(tensor).respelled(""), where(statement, [i for i in reduced if not i.is_whole])))
    draft.contents.parts.append(Part.whole(tensor, is_writable=False))  # Another write could change its type.
    return tensor


def add_definition(draft: Draft) -> None:
    kept = [draft.index(extent) for extent in draft.shape()]
    kind = draft.pick(["map", "map", "reduce", "reduce", "position"])
    reduced = _reduced(draft, draft.scope.with_indices(kept, "()"), int(kind != "map"))
    term = _anchored(draft, draft.scope.with_indices([*kept, *reduced], "()"), [*kept, *reduced])
    if kind == "reduce" and term.dtype.bits < 32:
        term = cast(term, computed_in(term.dtype))
    operator = {"map": "", "reduce": operator_for(draft, term.dtype), "position": draft.pick(["argmax", "argmin"])}
    _define(draft, kept, operator[kind], term, reduced)


def add_window(draft: Draft) -> None:
    """A convolution or a pooling, whose extent is inferred in a second round."""
    length, stride = draft.pick(draft.sizes), draft.pick([1, 1, 2, 3])
    tap = draft.index(draft.pick([literal(2), literal(3), *(size for size in draft.sizes if size != length)]))
    room = apply("-", length, tap.extent)
    place = draft.index(apply("+", room if stride == 1 else apply("/", room, stride), 1))
    rows = [draft.index(draft.extent()) for _ in range(draft.pick([0, 1]))]
    signal, weights = draft.parameter([*(row.extent for row in rows), length]), draft.parameter([tap.extent])
    at = apply("+", place.value if stride == 1 else apply("*", place.value, stride), tap.value)
    term = apply("*", read(signal, [*values_of(rows), at], "()"), read(weights, [tap.value], "()"))
    _define(draft, [*rows, place], draft.pick(["+", "+", "max"]), term, [tap])


def add_scatter(draft: Draft) -> None:
    tensor = draft.destination([draft.extent() for _ in range(draft.pick([1, 1, 2]))])
    sources = [draft.index(draft.extent()) for _ in range(draft.pick([1, 1, 2]))]
    if any(math.prod(i.extent.extent_in(world) for i in sources) > _MAX_COLLISIONS for world in draft.contents.worlds):
        raise Unfit("threads that retry a swap take the simulator quadratic time")
    kept = [draft.index(extent) for extent in tensor.shape[1:]]
    scope, extent = draft.scope.with_indices(sources, "()"), tensor.shape[0]
    at = expressions.table(draft, scope, extent)
    if draft.chance(0.4):  # With an index in it, for a `!` would reset only the slice that a constant selects.
        at = apply("%", apply("+", expressions.small(draft, scope), sources[0].value), extent)
    operator = operator_for(draft, tensor.dtype)
    term = term_for(_anchored(draft, scope.with_indices(kept, "()"), [*sources, *kept]), operator, tensor.dtype)
    cleared = [None] * len(tensor.shape) if draft.chance(0.6) else None
    statement = comprehend(tensor, [at, *values_of(kept)], operator, term, [*sources, *kept], cleared)
    draft.add(where(statement, sources))


def add_function(draft: Draft) -> None:
    """A built-in that rounds. Nothing reads its result, so that the error stays where a tolerance allows for it."""
    kept, name = [draft.index(extent) for extent in draft.shape()], draft.pick(list(_FUNCTIONS))
    scope, dtype = draft.scope.with_indices(kept, "()"), draft.pick([DType.F32, DType.F32, DType.F64])
    # The offset keeps clear of zeros, whose signs are not pinned down.
    operands = [
        apply("+", apply("clamp", cast(value(draft, scope), dtype), -8, 8), literal(0.03125, dtype))
        for _ in range(2 if name in ("pow", "atan2") else 1)
    ]
    term = Expression(
        f"{name}({listed(operands)})",
        dtype,
        lambda lanes: convert(_FUNCTIONS[name](*(operand.evaluate(lanes) for operand in operands)), dtype),
    )
    tensor = draft.result([index.extent for index in kept], dtype)
    draft.contents.approximate.append(tensor)
    draft.add(comprehend(tensor, values_of(kept), "", term, kept))


def _window(draft: Draft, part: Part, indices: Sequence[Index], trim: int) -> tuple[str, list[Expression]]:
    """The text of a slice of `part` that is `trim` short in its last free dimension, and the subscripts it means."""
    texts = [draft.pick([":", ":", f"0:{index.extent}"]) for index in indices]
    at = values_of(indices)
    if trim:
        start, extent = draft.pick([0, trim]), part.free_extents[-1]
        texts[-1] = f"{start}:{extent if start else apply('-', extent, trim)}"
        at[-1] = apply("+", at[-1], start)
    elif not any(part.owned) and draft.chance(0.7):
        return part.tensor.name, at
    return part.tensor.spell(part.filled(texts), "[]"), part.filled(at)


def _slice_of(draft: Draft, scope: Scope, indices: Sequence[Index], trim: int = 0) -> Expression:
    extents = [index.extent for index in indices]
    fitting = [part for part in scope.readable if part.free_extents == extents]
    if fitting and draft.chance(0.8):
        part = draft.pick(fitting)
    else:
        outer = draft.shuffled(scope.indices)[:1]
        axes = [*outer, *[None] * len(indices)] if draft.chance(0.7) else [*[None] * len(indices), *outer]
        rest = iter(extents)
        tensor = draft.parameter([axis.extent if axis else next(rest) for axis in axes])
        part = Part(tensor, tuple(axis.value if axis else None for axis in axes))
    text, at = _window(draft, part, indices, trim)
    return respelled(read(part.tensor, at, "[]"), text)


def slice_update(draft: Draft, scope: Scope, part: Part) -> Statement:
    """Arithmetic on slices, or a call that gives one."""
    tensor, indices = part.tensor, [draft.index(extent) for extent in part.free_extents]
    if not indices:
        return update(draft, scope, part)
    operator = part.only_operator or (operator_for(draft, tensor.dtype) if draft.chance(0.3) else "")
    trim = int(draft.chance(0.2) and all(indices[-1].extent.extent_in(world) for world in draft.contents.worlds))

    scalars: list[Expression] = []

    def leaf() -> Expression:
        if not draft.chance(0.2):
            return _slice_of(draft, scope, indices, trim)
        scalars.append(value(draft, scope, 0))
        return scalars[-1]

    if draft.chance(0.3):
        term = _mapping_call(draft, _slice_of(draft, scope, indices, trim))
    else:
        term = expressions.tree(draft, leaf, draft.pick([0, 1, 2]))
    term = term_for(term, operator, tensor.dtype)
    text, at = _window(draft, part, indices, trim)
    indices[-1] = replace(indices[-1], narrowed_high=apply("-", indices[-1].extent, trim))
    # A scalar is read once, and must be in bounds even if the slices are empty.
    effect = sequence(*map(evaluation, scalars), comprehend(tensor, at, operator, term, indices))
    return effect.respelled(f"{text} {operator}= {term}")


def _mapping_call(draft: Draft, argument: Expression) -> Expression:
    name, formal = draft.name("g"), draft.name("a")
    each = respelled(named(formal, argument.dtype), f"{formal}(...)")
    body = apply("+", expressions.tree(draft, lambda: each, 2), each)
    draft.contents.items.append(f"fn {name}({formal}: [...]): [...] {{ b(...) = {body} }}")
    return Expression(
        f"{name}({argument})", body.dtype, lambda lanes: body.evaluate(lanes.bind(formal, argument.evaluate(lanes)))
    )


def add_slice_update(draft: Draft) -> None:
    part = Part.whole(draft.destination(draft.shape()))
    draft.add(slice_update(draft, draft.scope, part))


def row_call(draft: Draft, scope: Scope) -> tuple[Statement, Part]:
    """`cumsum`, or a function that reduces the last dimension."""
    shape = draft.pick([part.free_extents for part in scope.readable if part.free_extents] or [[draft.extent()]])
    *kept, last = [draft.index(extent) for extent in shape]
    term = _slice_of(draft, scope, [*kept, last])
    dtype, name = computed_in(term.dtype), "cumsum"
    if draft.chance(0.5):
        operator, kept = "+", [*kept, draft.index(last.extent)]
        last = replace(last, narrowed_high=apply("+", kept[-1].value, 1))
    else:
        name, operator = draft.name("g"), operator_for(draft, dtype)
        body = f"b(...) {operator}=! {dtype}(a(..., k))"
        draft.contents.items.append(f"fn {name}(a: [..., L]): [...] {{ {body} }}")
    tensor = Tensor(draft.name("t"), dtype, tuple(index.extent for index in kept), may_keep_precision=True)
    effect = comprehend(tensor, values_of(kept), operator, term, [*kept, last], [None] * len(kept))
    statement = sequence(declare(tensor), effect).respelled(f"let {tensor.name} = {name}({term})")
    return statement, Part.whole(tensor, is_writable=False)


def add_row_call(draft: Draft) -> None:
    statement, part = row_call(draft, draft.scope)
    draft.add(statement)
    draft.contents.parts.append(part)


def add_pair_call(draft: Draft) -> None:
    """A function with two results, one of which it reads to make the other."""
    row, column = draft.index(draft.extent()), draft.index(draft.extent())
    term, both = _slice_of(draft, draft.scope, [row, column]), [row, column]
    name, dtype = draft.name("g"), computed_in(term.dtype)
    folded, rest = (
        Tensor(draft.name("t"), dtype, tuple(i.extent for i in both[:rank]), may_keep_precision=True) for rank in (1, 2)
    )
    operator = operator_for(draft, dtype)
    body = f"p(i) {operator}=! {dtype}(a(i, j)); q(i, j) = a(i, j) - p(i)"
    draft.contents.items.append(f"fn {name}(a: [R, L]): (p: [R], q: [R, L]) {{ {body} }}")
    effect = sequence(
        declare(folded),
        declare(rest),
        comprehend(folded, [row.value], operator, term, both, [None]),
        comprehend(rest, values_of(both), "", apply("-", term, read(folded, [row.value], "()")), both),
    )
    draft.add(effect.respelled(f"let ({folded.name}, {rest.name}) = {name}({term})"))
    draft.contents.parts += [Part.whole(tensor, is_writable=False) for tensor in (folded, rest)]


def keep(draft: Draft, tensor: Tensor) -> None:
    """Copy a temporary to a result, where a wrong value will show."""
    kept = [draft.index(extent) for extent in tensor.shape]
    result = draft.result(tensor.shape, tensor.dtype if draft.chance(0.7) else draft.dtype())
    draft.add(comprehend(result, values_of(kept), "", read(tensor, values_of(kept), "()"), kept))
