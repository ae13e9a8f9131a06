"""`linalg.generic` as we use it: on buffers, with one output, and each axis indexed by one loop dimension.

Any other read is a gather: a scalar `texpr.view` in the body, alone in an `scf.if` if it has a condition.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from mlir import ir
from mlir.dialects import scf

# The package `mlir.dialects.linalg` spends a tenth of a second defining named ops, which `texpr check` can do without.
from mlir.dialects._linalg_ops_gen import GenericOp, IndexOp, YieldOp

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.hints import Origin, hinted, origin_of
from texpr_mlir.dialect.ops import Edge, ElemwiseOp, Kind, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.traverse import clone_all, nested, parent_of, users_of
from texpr_mlir.dialect.types import Index

# For each axis of an operand, the loop dimension that indexes it.
Map = tuple[int, ...]


@lru_cache(maxsize=256)
def _maps_in(attribute: ir.ArrayAttr) -> tuple[tuple[Map, ...], int]:
    maps = [each.value for each in attribute]
    return tuple(tuple(ir.AffineDimExpr(result).position for result in map_.results) for map_ in maps), maps[0].n_dims


@dataclass(frozen=True, eq=False)
class Structured:
    """A statement. Dimensions that index the output are parallel; the others are reduced, in order."""

    op: GenericOp
    operands: tuple[ir.Value, ...]  # The output is last.
    maps: tuple[Map, ...]
    rank: int

    @staticmethod
    def of(op: GenericOp) -> "Structured":
        return Structured(op, tuple(op.operands), *_maps_in(op.attributes["indexing_maps"]))

    @property
    def origin(self) -> Origin:
        return origin_of(self.op)

    @property
    def inputs(self) -> tuple[ir.Value, ...]:
        return self.operands[:-1]

    @property
    def output(self) -> ir.Value:
        return self.operands[-1]

    @property
    def body(self) -> ir.Block:
        return self.op.regions[0].blocks[0]

    @property
    def yielded(self) -> ir.Value:
        return self.body.operations[len(self.body.operations) - 1].operands[0]

    @property
    def parallel(self) -> list[int]:
        return sorted(self.maps[-1])

    @property
    def reduced(self) -> list[int]:
        return [dimension for dimension in range(self.rank) if dimension not in self.maps[-1]]

    @property
    def extents(self) -> list[Index]:
        found: dict[int, Index] = {}
        for operand, map_ in zip(self.operands, self.maps, strict=True):
            for dimension, extent in zip(map_, extents_of(operand), strict=True):
                if dimension not in found or isinstance(extent, int):
                    found[dimension] = extent
        return [found[dimension] for dimension in range(self.rank)]

    @property
    def reads_output(self) -> bool:
        return bool(users_of(self.body.arguments[len(self.inputs)]))

    @property
    def gathers(self) -> list[ViewOp]:
        return nested(self.op, ViewOp)

    @property
    def is_fill(self) -> bool:
        """Whether every element gets one value that comes from no memory."""
        return not self.inputs and not self.reads_output and not nested(self.op, (IndexOp, ViewOp))

    @property
    def is_copy(self) -> bool:
        """Whether the one input goes to the output as it is, axis for axis."""
        return len(self.inputs) == 1 and self.maps[0] == self.maps[1] and self.yielded == self.body.arguments[0]

    @property
    def combination(self) -> tuple[Kind, ir.Value] | None:
        """The operator and the term, if the body is `output = output OP term` and the term ignores the output."""
        op, old = defining_op(self.yielded), self.body.arguments[len(self.inputs)]
        if not isinstance(op, ElemwiseOp) or op.kind not in COMBINERS or len(users_of(old)) != 1:
            return None
        left, right = op.operands
        return (op.kind, right) if left == old else (op.kind, left) if right == old else None

    def evaluate(self, elements: Sequence[ir.Value | None], index_at: Callable[[int], Index]) -> ir.Value:
        """Copy the body to the insertion point, for these elements of the operands and this point of the loops."""
        mapping = {a: element for a, element in zip(self.body.arguments, elements, strict=True) if element is not None}
        for op in list(self.body)[:-1]:
            if isinstance(op, IndexOp):
                mapping[op.result] = build.index(index_at(op.dim.value))
            else:
                clone_all([op], mapping)
        return mapping.get(self.yielded, self.yielded)


COMBINERS = frozenset({Kind.ADD, Kind.MUL, Kind.MIN, Kind.MAX, Kind.AND, Kind.OR, Kind.XOR})


def structured_in(op: ir.OpView) -> list[Structured]:
    return [Structured.of(generic) for generic in nested(op, GenericOp)]


def build_structured(
    operands: Sequence[ir.Value], maps: Sequence[Map], body: Callable[[list[ir.Value]], ir.Value]
) -> Structured:
    """`body` takes an element of each operand, and gives the output's new element."""
    rank = 1 + max((dimension for map_ in maps for dimension in map_), default=-1)
    affine_maps = [ir.AffineMap.get(rank, 0, [ir.AffineDimExpr.get(dimension) for dimension in m]) for m in maps]
    kinds = ["parallel" if dimension in maps[-1] else "reduction" for dimension in range(rank)]
    iterators = ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds])
    op = hinted(GenericOp([], operands[:-1], operands[-1:], affine_maps, iterators))
    block = op.regions[0].blocks.append(*[operand.type.element_type for operand in operands])
    with ir.InsertionPoint(block):
        YieldOp([body(list(block.arguments))])
    return Structured(op, tuple(operands), tuple(maps), rank)


def spanning(tensor: ir.Value, extent: Index) -> ir.Value:
    """An operand that is never read, and only gives a dimension its extent."""
    zeros = [Subscript(0, edge=Edge.PAD)] * (tensor.type.rank - 1)
    return build.window(tensor, [*zeros, Subscript(0, extent, Edge.PAD)])


def guarded_read(condition: ir.Value, read: ViewOp, mapping: dict[ir.Value, ir.Value]) -> ir.Value:
    """A copy of a gather that is made only under a condition, and gives 0 otherwise."""
    branch = scf.IfOp(condition, [read.result.type], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp([clone_all([read], dict(mapping))[0].result])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([build.constant(0, read.result.type)])
    return branch.results[0]


def statement_around(op: ir.OpView) -> GenericOp | None:
    """The statement in whose body a scalar op stands."""
    while isinstance(parent := parent_of(op), scf.IfOp):
        op = parent
    return parent if isinstance(parent, GenericOp) else None


def build_copy(source: ir.Value, target: ir.Value) -> Structured:
    identity = tuple(range(source.type.rank))
    return build_structured([source, target], [identity, identity], lambda elements: elements[0])


def build_part(
    statement: Structured, cuts: Mapping[int, Subscript], given: Mapping[ir.Value, ir.Value] | None = None
) -> Structured:
    """Build the part of a statement in which each dimension of `cuts` covers one window, or one index.

    An operand in `given` is replaced by a buffer that holds just that part. The others are viewed.
    """
    kept = [d for d in range(statement.rank) if d not in cuts or cuts[d].extent is not None]
    operands = []
    for operand, map_ in zip(statement.operands, statement.maps, strict=True):
        if given and operand in given:
            operands.append(given[operand])
        elif any(dimension in cuts for dimension in map_):
            whole = [Subscript(0, extent) for extent in extents_of(operand)]
            operands.append(build.window(operand, [cuts.get(d, s) for d, s in zip(map_, whole, strict=True)]))
        else:
            operands.append(operand)

    def index_at(dimension: int) -> Index:
        within = IndexOp(kept.index(dimension)).result if dimension in kept else 0
        return indices.add(within, cuts[dimension].start if dimension in cuts else 0)

    maps = [tuple(kept.index(dimension) for dimension in map_ if dimension in kept) for map_ in statement.maps]
    return build_structured(operands, maps, lambda elements: statement.evaluate(elements, index_at))
