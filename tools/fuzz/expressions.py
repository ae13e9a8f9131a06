"""Random expressions, and the reads at their leaves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz import oracle
from tools.fuzz.arithmetic import computed_in, convert
from tools.fuzz.draft import Draft, Part, Scope
from tools.fuzz.draws import draw
from tools.fuzz.oracle import Expression, Lanes, apply, cast, choose, literal, named, read
from tools.fuzz.statements import Index

Leaf = Callable[[], Expression]


def value(draft: Draft, scope: Scope, depth: int | None = None) -> Expression:
    return tree(draft, partial(leaf, draft, scope), draft.pick([0, 1, 1, 2, 2, 3]) if depth is None else depth)


def condition(draft: Draft, scope: Scope) -> Expression:
    if scope.indices and draft.chance(0.4):
        index = draft.pick(scope.indices).value
        left = apply("%", index, draft.pick([2, 3])) if draft.chance(0.4) else index
        bounds: list[Expression | int] = [0, 1, 2, *(other.value for other in scope.indices), *draft.sizes]
        return apply(draft.pick(["<", ">=", "==", "!="]), left, draft.pick(bounds))
    return _test(draft, partial(leaf, draft, scope), 1)


def tree(draft: Draft, leaves: Leaf, depth: int) -> Expression:
    if depth == 0:
        return leaves()
    below = partial(tree, draft, leaves, depth - 1)
    kind = draft.weighted({"binary": 10, "literal": 4, "unary": 3, "cast": 2, "choose": 3, "test": 1, "other": 2})
    if kind == "test":
        return _test(draft, leaves, depth - 1)
    first = below()
    if kind == "cast":
        return cast(first, draft.dtype())
    if kind == "choose":
        return choose(_test(draft, leaves, depth - 1), first, below())
    if kind == "unary":
        return _unary(draft, first)
    if kind == "other":
        return _rarer(draft, first, leaves)
    second = draft.pick([1, 2, 3, 4, 7]) if kind == "literal" else tree(draft, leaves, draft.random.randrange(depth))
    operators = ["+", "+", "-", "*", "*", "min", "max"]
    if not first.dtype.is_float and (isinstance(second, int) or not second.dtype.is_float):
        operators += ["/", "%", "cdiv", "&", "|", "^"]
        if isinstance(second, int) or computed_in(second.dtype) is computed_in(first.dtype):
            operators += ["<<", ">>"]
    elif second in (2, 4):
        operators += ["/", "%"]
    return apply(draft.pick(operators), first, second)


def _unary(draft: Draft, operand: Expression) -> Expression:
    if operand.dtype.is_float:
        return apply(draft.pick(["-", "abs", "relu", "floor", "ceil", "round"]), operand)
    wide = cast(operand, draft.pick([DType.I32, DType.U32, DType.I64, DType.U64]))
    operator = draft.pick(["-", "abs", "~", "popcount", "clz"])
    if operator in ("popcount", "clz"):
        return cast(apply(operator, wide), DType.I32)
    return apply(operator, wide if operand.dtype is DType.BOOL else operand)


def _rarer(draft: Draft, operand: Expression, leaves: Leaf) -> Expression:
    kind = draft.pick(["clamp", "fma", "bitcast", "constant", "call", "draw"])
    if kind == "draw":
        seed, n = (cast(x, draft.pick([DType.I32, DType.U32, DType.I64, DType.U64])) for x in (leaves(), operand))
        return draw(seed, n, is_uniform=draft.chance(0.5))
    if kind == "clamp":
        return apply("clamp", operand, draft.pick([0, 1]), draft.pick([2, 5]))
    if kind == "fma":
        return apply("fma", cast(operand, draft.pick([DType.F32, DType.F64])), leaves(), leaves())
    if kind == "bitcast":
        bits = draft.pick([8, 16, 32, 64])
        return oracle.bitcast(operand, *(DType(f"{sign}{bits}") for sign in draft.shuffled("iu")))
    if kind == "constant":
        number = draft.pick([0.5, 1.5, 2.0, float("inf")])
        constant = literal(number, DType.F32, draft.name("C") if number < 2 and draft.chance(0.5) else None)
        draft.contents.items += [f"const {constant} = {number}"] * constant.text.startswith("C")
        return apply(draft.pick(["*", "+", "min"]), operand, constant)
    return operand if getattr(leaves, "func", None) is not leaf else _scalar_call(draft, [operand, leaves()])


def _scalar_call(draft: Draft, arguments: Sequence[Expression]) -> Expression:
    name, formals = draft.name("g"), [named(draft.name("a"), computed_in(given.dtype)) for given in arguments]
    body = tree(draft, partial(draft.pick, formals), 2)
    dtype = computed_in(body.dtype)
    header = ", ".join(f"{formal}: {formal.dtype}" for formal in formals)
    draft.contents.items.append(f"fn {name}({header}): {dtype} {{ return {body} }}")

    def evaluate(lanes: Lanes) -> np.ndarray:
        for formal, given in zip(formals, arguments, strict=True):
            lanes = lanes.bind(formal.text, convert(given.evaluate(lanes), formal.dtype))
        return convert(body.evaluate(lanes), dtype)

    return Expression(f"{name}({oracle.listed(arguments)})", dtype, evaluate)


def _test(draft: Draft, leaves: Leaf, depth: int) -> Expression:
    kind = draft.weighted({"compare": 7, "logical": 2 * (depth > 0), "not": depth > 0, "class": 1})
    if kind == "logical":
        return oracle.logical(draft.pick(["&&", "||"]), *(_test(draft, leaves, depth - 1) for _ in range(2)))
    if kind == "not":
        return oracle.negated(_test(draft, leaves, depth - 1))
    operand = tree(draft, leaves, draft.random.randrange(depth + 1))
    if operand.dtype is DType.BOOL:
        return operand
    if kind == "class" and operand.dtype.is_float:
        return apply(draft.pick(["isnan", "isinf"]), operand)
    other = leaves() if draft.chance(0.4) else draft.pick([0, 1, 2])
    return apply(draft.pick(["<", "<=", ">", ">=", "==", "!="]), operand, other)


def leaf(draft: Draft, scope: Scope) -> Expression:
    kind = draft.weighted({"read": 12, "new": 3, "index": 2 * bool(scope.indices), "size": 1})
    if kind == "index":
        return draft.pick(scope.indices).value
    if kind == "size":
        return draft.pick(draft.sizes)
    extents = [index.extent for index in scope.indices]
    fitting = [part for part in scope.readable if all(extent in extents for extent in part.free_extents)]
    candidates = scope.readable if draft.chance(0.25) else fitting
    if kind == "new" or not candidates:
        indices = draft.shuffled(scope.indices)[: draft.pick([1, 2, 2, 3])]
        return anchor(draft, replace(scope, parts=()), indices if draft.chance(0.5) else _in_order(scope, indices))
    recent = [part for part in candidates if part.tensor.name[0] != "x"][-3:]
    return element(draft, scope, draft.pick(recent if recent and draft.chance(0.6) else candidates))


def _in_order(scope: Scope, indices: Sequence[Index]) -> list[Index]:
    return [index for index in scope.indices if index in indices]


def anchor(draft: Draft, scope: Scope, indices: Sequence[Index], dtype: DType | None = None) -> Expression:
    """A read in which each of `indices` stands alone, so that it gives them their ranges."""
    extents = [index.extent for index in indices]
    fitting = [p for p in scope.readable if p.free_extents == extents and dtype in (None, p.tensor.dtype)]
    part = draft.pick(fitting[-2:]) if fitting and draft.chance(0.8) else Part.whole(draft.parameter(extents, dtype))
    return read(part.tensor, part.filled([index.value for index in indices]), scope.brackets)


def element(draft: Draft, scope: Scope, part: Part) -> Expression:
    tensor, extents = part.tensor, part.free_extents
    matched = [[index for index in scope.indices if index.extent == extent] for extent in extents]
    if not extents or not scope.indices or (all(matched) and draft.chance(0.8)):
        return read(tensor, part.filled(subscripts(draft, scope, extents)), scope.brackets)
    indices = [draft.pick(options or scope.indices).value for options in matched]
    shifted = [apply(draft.pick("+-"), at, draft.pick([1, 1, 2])) if draft.chance(0.7) else at for at in indices]
    if draft.chance(0.6):
        return oracle.padded(tensor, part.filled(shifted), scope.brackets, draft.pick([0, 1, None]))
    inside = None
    for at, extent in zip(shifted, extents, strict=True):
        for bound in (apply(">=", at, 0), apply("<", at, extent)):
            inside = oracle.logical("&&", inside, bound) if inside else bound
    assert inside
    return choose(inside, read(tensor, part.filled(shifted), scope.brackets), cast(literal(1), tensor.dtype))


def subscripts(draft: Draft, scope: Scope, extents: Sequence[Expression]) -> list[Expression]:
    """Subscripts that stay in bounds, unless an extent is 0. Distinct indices are preferred."""
    unused, chosen = list(scope.indices), []
    for extent in extents:
        matching = [i for i in unused if i.extent == extent] or [i for i in scope.indices if i.extent == extent]
        if not matching or draft.chance(0.05):
            chosen.append(anywhere(draft, scope, extent))
            continue
        index = draft.pick(matching)
        unused = [other for other in unused if other != index]
        at = index.value
        forms = [apply("-", apply("-", extent, 1), at), apply("/", at, 2), apply("%", apply("+", at, 1), extent)]
        chosen.append(draft.pick(forms) if draft.chance(0.15) else at)
    return chosen


def anywhere(draft: Draft, scope: Scope, extent: Expression) -> Expression:
    kind = draft.pick(["first", "last", "data", "data", "table"])
    if kind == "first":
        return literal(0)
    if kind == "last":
        return apply("-", extent, 1) if not extent.text.isdigit() else literal(int(extent.text) - 1)
    return table(draft, scope, extent) if kind == "table" else apply("%", small(draft, scope), extent)


def table(draft: Draft, scope: Scope, extent: Expression) -> Expression:
    """A read of a new parameter whose values lie in `0:extent`."""
    indices = draft.shuffled(scope.indices)[: draft.pick([1, 1, 2])]
    shape = [index.extent for index in indices]
    tensor = draft.parameter(
        shape,
        draft.pick([DType.I32, DType.I32, DType.I64, DType.U8, DType.U32]),
        lambda world, data: data.integers(0, max(1, extent.extent_in(world)), [e.extent_in(world) for e in shape]),
    )
    return read(tensor, [index.value for index in indices], scope.brackets)


def small(draft: Draft, scope: Scope) -> Expression:
    """An integer that index arithmetic can take without overflow."""
    return cast(value(draft, scope, draft.pick([0, 0, 1])), draft.pick([DType.I32, DType.I32, DType.I8, DType.U8]))


def narrowed(draft: Draft, scope: Scope, index: Index) -> Index:
    """`index` over a part of its extent, which may depend on outer indices or on data."""
    outer = [other.value for other in scope.indices if other.extent == index.extent]
    kind = draft.pick(["tail", "head", "data", "data"] + ["below", "above"] * 3 * bool(outer))
    if kind == "below":
        return replace(index, narrowed_high=apply("+", draft.pick(outer), draft.pick([0, 1])))
    if kind == "above":
        return replace(index, low=apply("+", draft.pick(outer), draft.pick([0, 1])))
    if kind == "tail":
        return replace(index, low=literal(draft.pick([1, 2])))
    if kind == "head":
        return replace(index, narrowed_high=apply("-", index.extent, 1))
    low = table(draft, scope, index.extent) if draft.chance(0.5) else index.low
    return replace(index, low=low, narrowed_high=table(draft, scope, apply("+", index.extent, 1)))


def operator_for(draft: Draft, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return draft.pick(["&&", "||", "|", "&", "^"])
    return draft.pick(["+"] * 5 + ["max", "min", "*"] + ["&", "|", "^"] * (not dtype.is_float))


def term_for(term: Expression, operator: str, dtype: DType) -> Expression:
    """`term`, converted if the type in which it is combined with a `dtype` would otherwise matter."""
    is_alike = computed_in(term.dtype) is computed_in(dtype) and operator in ("+", "-", "*")
    return term if not operator or is_alike or term.dtype is dtype else cast(term, dtype)
