"""Every named op computes its spec's comprehension, as loops, as `linalg.generic`, and raised again from that."""

import operator
import re
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mlir import ir
from mlir.dialects import linalg
from mlir_programs import op_names, outputs, parse, sample, shaped, transformed

import texpr_mlir as texpr
from texpr_mlir.dialect.named import build_named, named_in
from texpr_mlir.dialect.ops import ElemwiseOp, Kind
from texpr_mlir.dialect.specs import SPECS
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.ingest.maps import as_affine

COMMUTATIVE = (Kind.ADD, Kind.MUL, Kind.MAX, Kind.MIN)


@dataclass
class Case:
    name: str
    leading: int
    shapes: list  # Of the inputs, and then of the output.
    dtype: str
    kinds: list
    is_dynamic: bool

    @staticmethod
    def random(name, rng):
        leading = int(rng.integers(1 if SPECS[name].kept else 2, 3))  # `sum_all` of a vector is also `reduce_sum`.
        spec = SPECS[name].expanded(leading)
        extents = [fixed or int(rng.integers(2, 5)) for fixed in spec.ranges]
        shapes = [None] * len(spec.inputs)
        for read in spec.reads:
            last = [extent - 1 for extent in extents]
            shapes[read.operand] = [sum(map(operator.mul, s.factors, last)) + s.offset + 1 for s in read.subscripts]
        shapes.append(extents[: spec.kept])
        kinds = [str(rng.choice(["tensor", "memref"])) for _ in shapes]
        dtype = str(rng.choice(["f32", "bf16", "f64", "i32", "i8", "ui8"]))
        return Case(name, leading, shapes, dtype, kinds, bool(rng.integers(2)) and not spec.needs_output)

    def mlir(self):
        *inputs, output = (
            shaped(kind, ["?" if self.is_dynamic else extent for extent in shape], self.dtype)
            for kind, shape in zip(self.kinds, self.shapes, strict=True)
        )
        values = [f"%in{number}" for number in range(len(inputs))]
        header = [f'{v}: {t} {{texpr.role = "in"}}' for v, t in zip(values, inputs, strict=True)]
        op = f"texpr.{self.name} ins({', '.join(values)} : {', '.join(inputs)})"
        if self.kinds[-1] == "memref":
            return f"func.func @f({', '.join(header)}, %c: {output}) {{ {op} outs(%c : {output})\n return }}"
        return f"func.func @f({', '.join(header)}) -> {output} {{ %c = {op} -> {output}\n return %c : {output} }}"

    def source(self, body):
        spec, dtype = SPECS[self.name], self.dtype.replace("ui", "u")
        *inputs, output = (f"{n}: {dtype}{s}" for n, s in zip((*spec.inputs, spec.output), self.shapes, strict=True))
        return texpr.parse(f"pub fn f({', '.join(inputs)}): ({output}) {{ {body} }}")

    def comprehension(self):
        return self.source(SPECS[self.name].text.replace("...", ", ".join(f"d{n}" for n in range(self.leading))))

    def call(self):
        spec = SPECS[self.name]
        return self.source(
            f"{spec.output} = {self.name}({', '.join(spec.inputs + (spec.output,) * spec.needs_output)})"
        )


def shuffle(module, rng):
    """Reorder the loops of each generic, and swap commutative operands."""
    with module.context:
        for op in nested(module.operation, linalg.GenericOp):
            order = [int(n) for n in rng.permutation(len(op.iterator_types))]
            maps = []
            for attribute in op.indexing_maps:
                results = []
                for subscript in (as_affine(result, len(order)) for result in attribute.value.results):
                    terms = (ir.AffineDimExpr.get(order.index(n)) * f for n, f in enumerate(subscript.factors))
                    results.append(sum(terms, ir.AffineConstantExpr.get(subscript.offset)))
                maps.append(ir.AffineMapAttr.get(ir.AffineMap.get(len(order), 0, results)))
            op.attributes["indexing_maps"] = ir.ArrayAttr.get(maps)
            op.attributes["iterator_types"] = ir.ArrayAttr.get([op.iterator_types[n] for n in order])
        for op in nested(module.operation, ElemwiseOp):
            if op.kind in COMMUTATIVE and rng.integers(2):
                op.operands[0], op.operands[1] = op.operands[1], op.operands[0]
    return module


@pytest.mark.parametrize("name", SPECS)
@settings(max_examples=3, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_round_trips(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    case = Case.random(name, rng)
    *inputs, output = (sample(rng, shape, case.dtype) for shape in case.shapes)
    arguments = [*inputs, output] if case.kinds[-1] == "memref" else inputs
    [expected] = outputs(case.comprehension(), *inputs)

    def check(module):
        [found] = outputs(module, *arguments)
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(found.astype(float), expected.astype(float))

    loops = transformed(parse(case.mlir()), "texpr-named-to-loops")
    assert not named_in(loops.operation)
    check(loops)

    generic = shuffle(transformed(parse(case.mlir()), "texpr-named-to-generic"), rng)
    assert not named_in(generic.operation) and "linalg.generic" in op_names(generic)
    check(generic)

    raised = transformed(generic, "texpr-generic-to-named")
    assert [named.spec.name for named in named_in(raised.operation)] == [name]
    assert "linalg.generic" not in op_names(raised)
    check(raised)


@pytest.mark.parametrize("name", SPECS)
def test_an_op_is_a_function_of_the_language(name):
    rng = np.random.default_rng(list(name.encode()))
    case = Case.random(name, rng)
    case.dtype = "f32"
    inputs = [sample(rng, shape) for shape in case.shapes[:-1]]
    call = case.call()
    assert (f"texpr.{name}" in op_names(call)) == (name not in ("min", "max"))  # Those two are built-ins.
    np.testing.assert_array_equal(outputs(call, *inputs), outputs(case.comprehension(), *inputs))


@pytest.mark.parametrize("name", [name for name, spec in SPECS.items() if not spec.needs_output])
def test_the_builder_infers_the_result(name):
    case = Case.random(name, np.random.default_rng(0))
    case.dtype, case.kinds[-1], case.is_dynamic = "f32", "tensor", False
    module = parse(case.mlir())
    [named] = named_in(module.operation)
    with module.context, named.op.location, ir.InsertionPoint(named.op):
        assert build_named(SPECS[name], named.inputs).result.type == named.target.type


@pytest.mark.parametrize("passes", [(), ("texpr-named-to-generic",)])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_accumulating_and_writing_in_place(passes, dtype):
    text = """func.func @f(%a: T, %c: T) {
      texpr.transpose ins(%a : T) outs(%a : T)
      texpr.matmul ins(%a, %c : T, T) outs(%c : T) accumulate
      texpr.add ins(%a, %a : T, T) outs(%a : T)
      return
    }"""
    rng = np.random.default_rng(1)
    a, c = sample(rng, (3, 3), dtype), sample(rng, (3, 3), dtype)
    found = outputs(transformed(parse(re.sub(r"\bT\b", f"memref<3x3x{dtype}>", text)), *passes), a, c)
    a, c = a.astype(float), c.astype(float)
    np.testing.assert_array_equal([array.astype(float) for array in found], [2 * a.T, c + a.T @ c])
