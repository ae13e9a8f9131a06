"""Give the dimensions of several statements common labels."""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.analysis.expressions import same
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import Index


class Labels:
    """Dimensions that index the same axis of a tensor that the statements write have the same label."""

    def __init__(self, statements: Sequence[Structured]):
        self.of: list[list[int]] = []  # For each statement, and each of its dimensions.
        written, axes = {statement.output for statement in statements}, dict[ir.Value, list[int]]()
        for statement in statements:
            first = sum(map(len, self.of))
            self.of.append(list(range(first, first + statement.rank)))
            for operand, map_ in zip(statement.operands, statement.maps, strict=True):
                known = axes.setdefault(operand, [self.of[-1][d] for d in map_]) if operand in written else []
                for axis, dimension in enumerate(map_[: len(known)]):
                    kept, dropped = sorted((known[axis], self.of[-1][dimension]))
                    for labels in (*self.of, *axes.values()) if kept != dropped else ():
                        labels[:] = [kept if label == dropped else label for label in labels]
        self.extents: dict[int, Index] = {}
        self.is_consistent = all(len(set(labels)) == len(labels) for labels in self.of)
        for statement, labels in zip(statements, self.of, strict=True):
            for label, extent in zip(labels, statement.extents, strict=True):
                self.is_consistent &= same(self.extents.setdefault(label, extent), extent)
