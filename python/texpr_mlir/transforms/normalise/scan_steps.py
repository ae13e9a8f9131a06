"""What a stretch of a scan does to its variable, as one value, and how two such values make one."""

from functools import partial, reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import dtype_of, scalar_type
from texpr_mlir.transforms.normalise.scans import Scan

_HALF_BITS = 32


class Steps:
    """For a sum, a product, a maximum and the like, that is the total of its terms."""

    def __init__(self, scan: Scan):
        self.type, self._kind, self._start = scan.update.value.type, scan.update.combiner, scan.start

    def identity(self) -> ir.Value:
        return build.identity_constant(self._kind, self.type)

    def of(self, *terms: ir.Value) -> ir.Value:
        return terms[0]

    def parts(self, step: ir.Value) -> list[ir.Value]:
        return [step]

    def either(self, condition: ir.Value, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.of(*map(partial(build.elemwise, Kind.SELECT, condition), self.parts(one), self.parts(other)))

    def combined(self, *steps: ir.Value) -> ir.Value:
        """In their order."""
        return reduce(partial(build.elemwise, self._kind), steps)

    def applied(self, steps: ir.Value) -> ir.Value:
        """To the variable's first value."""
        is_clean = self._start == build.identity(self._kind, dtype_of(self.type))
        return steps if is_clean else self.combined(build.constant(self._start, self.type), steps)


class LinearSteps(Steps):
    """`h = a * h + x` in `f32`. The two halves of a `u64` hold `a` and `x`, and LLVM keeps them apart."""

    def __init__(self, scan: Scan):
        super().__init__(scan)
        self._number, self._half, self.type = self.type, scalar_type(DType.U32), scalar_type(DType.U64)

    def identity(self) -> ir.Value:
        return self.of(build.constant(1, self._number), build.constant(0, self._number))

    def of(self, *terms: ir.Value) -> ir.Value:
        low, high = (build.cast(build.elemwise(Kind.BITCAST, x, result=self._half), self.type) for x in terms)
        return build.elemwise(Kind.OR, low, build.elemwise(Kind.SHL, high, build.constant(_HALF_BITS, self.type)))

    def parts(self, step: ir.Value) -> list[ir.Value]:
        high = build.elemwise(Kind.SHR, step, build.constant(_HALF_BITS, self.type))
        return [build.elemwise(Kind.BITCAST, build.cast(x, self._half), result=self._number) for x in (step, high)]

    def combined(self, *steps: ir.Value) -> ir.Value:
        (scale, total), *later = map(self.parts, steps)
        for factor, term in later:
            scale, total = build.elemwise(Kind.MUL, scale, factor), build.elemwise(Kind.FMA, total, factor, term)
        return self.of(scale, total)

    def applied(self, steps: ir.Value) -> ir.Value:
        scale, total = self.parts(steps)
        return build.elemwise(Kind.FMA, scale, build.constant(self._start, self._number), total)
