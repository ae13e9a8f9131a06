"""Put boxes around ranges whose ends depend on other indices."""

from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from texpr_mlir.analysis.expressions import Apply, Dimension, leaves
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.places import place_at
from texpr_mlir.transforms.gradients.formulas import Formulas, Range, Tensor, indices_of, tensor_of
from texpr_mlir.transforms.gradients.statements import spans
from texpr_mlir.transforms.terms.algebra import Form, Term, below

IsKnown = Callable[[Tensor | Term], bool]  # Whether a shape may depend on what a tensor or a scalar parameter holds.


def data_in(terms: Sequence[Term]) -> list[Tensor | Term]:
    """The tensors and the scalar parameters behind some terms."""
    found = [term for term in below(terms) if term.kind is Form.READ or (term.kind is Form.VALUE and not term.is_index)]
    return [tensor_of(term) if term.kind is Form.READ else term for term in found]


def _extreme(f: Formulas, poly: Poly, ranges: Mapping[int, Range], sign: int, is_known: IsKnown) -> Poly | None:
    """No less than the most that a polynomial is over the ranges, or with a negative `sign`, no more than the least."""

    def varies(leaf: object) -> bool:
        if isinstance(leaf, Term):
            return bool(leaf.dimensions & ranges.keys()) or not all(map(is_known, data_in([leaf])))
        return isinstance(leaf, Dimension) and leaf.number in ranges

    atoms = [atom for atom in poly.atoms() if any(map(varies, leaves(Poly.atom(atom))))]
    if not atoms:
        return poly
    atom = max(atoms, key=lambda own: own.number if isinstance(own, Dimension) else len(f.labels))
    if (factor := poly.coefficient(atom)) is None:
        return None
    side, found = sign if factor > 0 else -sign, list[Poly]()
    if isinstance(atom, Apply) and atom.kind is Kind.REM and f.is_never_negative(f.from_poly(atom.right)):
        found = [atom.right if side > 0 else Poly()]
    elif isinstance(atom, Dimension):
        found = [f.poly(ranges[atom.number].upper) - 1 if side > 0 else f.poly(ranges[atom.number].lower)]
    elif isinstance(atom, Apply):
        left, right = (_extreme(f, own, ranges, side, is_known) for own in (atom.left, atom.right))
        is_rising = atom.kind in (Kind.MIN, Kind.MAX) or (atom.kind is not Kind.REM and (atom.right.constant or 0) > 0)
        if left is not None and right is not None and is_rising:
            found = [f.poly(f.apply(atom.kind, f.from_poly(left), f.from_poly(right)))]
        elif atom.kind is (Kind.MIN if side > 0 else Kind.MAX):
            found = [own for own in (left, right) if own is not None]
    elif isinstance(atom, Term) and atom.kind is Kind.CAST and atom.operands[0].dtype in (DType.I32, DType.I64):
        ends = atom.operands[0].operands if atom.operands[0].kind is (Kind.MIN if side > 0 else Kind.MAX) else ()
        sizes = [end.operands[0] for end in ends if end.kind is Kind.CAST and end.dtype is DType.I64]
        found = [Poly(int(end.number)) for end in ends if end.number is not None]
        found += [f.poly(size) for size in sizes if size.is_index]
    return _extreme(f, poly + (found[0] - Poly.atom(atom)) * factor, ranges, sign, is_known) if found else None


def is_bounded(f: Formulas, range_: Range, domain: Sequence[Range]) -> bool:
    """Whether its ends show that sizes bound its length."""
    if not range_.dimensions and not data_in([range_.lower, range_.upper]):
        return True
    return _extreme(f, f.poly(f.length(range_)), {own.index: own for own in domain}, 1, lambda _: False) is not None


def box_over(
    f: Formulas, name: str, model: Term, own: Sequence[Range], around: Sequence[Range], is_known: IsKnown
) -> Term:
    """An element of a new tensor, which has one of the model's type for each point of the `own` ranges."""
    ranges = {range_.index: range_ for range_ in (*around, *own)}

    def extent_of(range_: Range) -> Term | None:
        length = f.length(range_)
        if (poly := _extreme(f, f.poly(length), ranges, 1, is_known)) is None:
            return range_.most
        return f.clamped(length if poly == f.poly(length) else f.from_poly(poly))

    extents = list(map(extent_of, own))
    tensor = f.tensor(name, model.type, [n or f.constant(0) for n in extents], [f.labels[r.index] for r in own])
    tensor.refusal = None if all(extents) else unbounded(model)
    return f.element(tensor, [f.tidied(f.minus(f.index(range_.index), range_.lower)) for range_ in own])


def unbounded(read: Term) -> CompileError:
    what = f"`{tensor_of(read).name}`" if read.kind is Form.READ else "this"
    message = f"the gradient needs each value that {what} takes here, and no size bounds their number"
    hint = "take a `min` with a size as its length, or name a derivative with `@derivative`"
    return CompileError(
        Diagnostic(message, place_at(ir.Location.current), ("the range of a loop comes from data",), hint)
    )


def values_of(f: Formulas, index: Term, domain: Sequence[Range], is_known: IsKnown) -> Range | None:
    """A new range that holds all that an index is over a domain."""
    ranges = {range_.index: range_ for range_ in domain}
    least, most = (_extreme(f, f.poly(index), ranges, sign, is_known) for sign in (-1, 1))
    return None if least is None or most is None else Range(f.new_index("at"), *map(f.from_poly, (least, most + 1)))


def as_box(f: Formulas, domain: Sequence[Range], is_known: IsKnown) -> tuple[tuple[Range, ...], tuple[Term, ...]]:
    """Wider ranges that depend on no others, where there are such, and the conditions that make up for it."""
    ranges, boxed, conditions = {range_.index: range_ for range_ in domain}, list[Range](), list[Term]()
    for range_ in domain:
        ends = []
        for end, sign, test in ((range_.lower, -1, Kind.GE), (range_.upper, 1, Kind.LT)):
            far = _extreme(f, f.poly(end), ranges, sign, is_known) if end.dimensions & ranges.keys() else None
            ends.append(end if far is None else f.from_poly(far))
            conditions += [] if far is None else [f.apply(test, f.index(range_.index), end)]
        boxed.append(range_ if ends == [range_.lower, range_.upper] else Range(range_.index, *ends))
    return tuple(boxed), tuple(conditions)


def is_box(ranges: Sequence[Range], domain: Sequence[Range], is_known: IsKnown) -> bool:
    """Whether these ranges of a domain could be the shape of a tensor."""
    own, ends = indices_of(domain), [end for r in ranges for end in (r.lower, r.upper)]
    return not any(end.dimensions & own for end in ends) and all(map(is_known, data_in(ends)))


def is_plain(read: Term, domain: Sequence[Range]) -> bool:
    """Whether each subscript is an index that runs along all of its dimension."""
    ranges = {range_.index: range_ for range_ in domain}
    found = [ranges.get(index.detail) if index.kind is Form.INDEX else None for index in read.indices]
    pairs = zip(found, tensor_of(read).extents, strict=True)
    return all(own is not None and own.lower.number == 0 and spans(own.upper, extent) for own, extent in pairs)
