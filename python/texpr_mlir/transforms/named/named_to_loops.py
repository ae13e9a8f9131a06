"""Turn each named op into the loops that the front end gives its comprehension. Tensors first become buffers.

texpr.matmul ins(%a, %b) outs(%c)   =>   texpr.par (%i, %j) in (%M, %N) {
                                           acc = 0
                                           texpr.seq %k in 0 to %K { acc += a[i, k] * b[k, j] }
                                           c[i, j] = acc
                                         }
"""

from collections.abc import Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.named import Named, named_in
from texpr_mlir.dialect.named_terms import combiner_of, emit
from texpr_mlir.dialect.specs import Affine
from texpr_mlir.dialect.types import Index, is_buffer, scalar_type
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.ingest.bufferise import bufferise
from texpr_mlir.transforms.named.extents import Agreements, loop_extents, measure
from texpr_mlir.transforms.named.memory import reads_what_it_writes
from texpr_mlir.transforms.named.nests import accumulator, in_parallel, in_sequence


def named_to_loops(function: func.FuncOp) -> None:
    bufferise(function)
    agreements = Agreements()
    for named in named_in(function):
        with before(named.op):
            _expand(named, loop_extents(named, [*map(measure, named.inputs)], measure(named.target), agreements))
        named.op.erase()
    agreements.require(function)


def _expand(named: Named, extents: Sequence[Index]) -> None:
    spec, output = named.spec, named.target
    # The output's own extents, so that a later pass sees that the loop covers it.
    box, names = measure(output), spec.indices[: spec.kept]
    combiner = combiner_of(spec) if named.accumulates else None

    def write(point: Sequence[ir.Value], value: ir.Value) -> None:
        build.bind(output, point, build.cast(value, output.type.element_type) if combiner is None else value, combiner)

    if not reads_what_it_writes(named):
        with in_parallel(box, names) as point:
            write(point, _value_at(named, point, extents))
        return
    staged = build.let(box, scalar_type(named.term.dtype), f"{name_of(output) or spec.name}_new")
    with in_parallel(box, names) as point:
        build.bind(staged, point, _value_at(named, point, extents))
    with in_parallel(box, names) as point:
        write(point, build.read(staged, point))


def _value_at(named: Named, point: Sequence[ir.Value], extents: Sequence[Index]) -> ir.Value:
    spec, term, combiner = named.spec, named.term, combiner_of(named.spec)

    def evaluate(position: Sequence[ir.Value]) -> ir.Value:
        sources = [(named.inputs[read.operand], read.subscripts) for read in spec.reads]
        elements = [
            build.read(source, [_index(subscript, position) for subscript in subscripts])
            if is_buffer(source)
            else source
            for source, subscripts in sources
        ]
        return emit(term, elements, position.__getitem__)

    if combiner is None or spec.kept == len(extents):
        return evaluate(point)
    total = accumulator(named.build_identity(), name_of(named.target) or spec.name)
    with in_sequence(extents[spec.kept :], spec.indices[spec.kept :]) as reduced:
        build.bind(total, [], evaluate([*point, *reduced]), combiner)
    return build.read(total)


def _index(subscript: Affine, position: Sequence[ir.Value]) -> Index:
    terms = [indices.mul(index, factor) for index, factor in zip(position, subscript.factors, strict=True)]
    return reduce(indices.add, [*terms, subscript.offset])
