"""Build a kernel of rows that also takes totals down their columns.

Each group of threads takes many rows in turn. A thread has the same columns in each, so it keeps their totals in
registers, and leaves them as its group's part at the end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.terms.algebra import Term
from texpr_mlir.transforms.terms.reading import Flow, Store
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.threads.groups import Rows, Sharing, each_slot
from texpr_mlir.transforms.threads.parts import Parts


class Turns(Rows):
    def __init__(self, flow: Flow, sharing: Sharing, summands: Mapping[Term, Term]):
        """For each total of a column, `summands` has its term in the flow's dimensions. Rows stay in registers."""
        nowhere = build.let([], flow.roots[0].type)
        self._sums = {
            Store(nowhere, tuple(range(len(flow.extents))), own, total.origin): total for total, own in summands.items()
        }
        super().__init__(replace(flow, stores=[*flow.stores, *self._sums]), sharing, None, is_invariant=False)
        self._held: dict[Term, tuple[Term, ir.Value]] = {}

    def _shrink_blocks(self) -> None:
        pass

    def blocks_for(self, least_turns: int, most: int) -> tuple[Index, Index]:
        """With the number of their groups."""
        blocks = indices.minimum(
            indices.maximum(indices.div(self._rows, indices.mul(self._groups, least_turns)), 1), most
        )
        return blocks, indices.mul(blocks, self._groups)

    def build_turns(self, blocks: Index, parts: Parts) -> None:
        terms, [chunks], [column] = self._terms, self._own_chunks(), self._flow.inner
        with self._launch([blocks]) as ([block], group):
            self._row = Part(terms, {}, {})
            for total in self._sums.values():
                variable = terms.variable(terms.index(column), terms.names.get(total, "total"), total.type)
                self._held[total] = variable, self._let_for(variable, chunks)
                with each_slot(chunks.count) as slot:
                    self._part(0, slot, chunks)[1].hold(
                        *self._held[total], terms.identity(total.detail.combiner, total.type)
                    )
            turns = build.seq(block, indices.cdiv(self._rows, self._groups), blocks, "turn")
            with ir.InsertionPoint(turns.body):
                self._take(indices.add(indices.mul(turns.index, self._groups), group))
            self._row = Part(terms, {}, {})
            with each_slot(chunks.count) as slot:
                is_inside, part = self._part(0, slot, chunks)
                with when(is_inside):
                    for store in parts.stores(indices.add(indices.mul(block, self._groups), group)):
                        part.store(replace(store, dimensions=(column,)), self._held[store.term][0])

    def _store(self, part: Part, stores: Sequence[Store]) -> None:
        for store in stores:
            if (total := self._sums.get(store)) is None:
                part.store(store)
                continue
            variable, buffer = self._held[total]
            part.held[variable] = buffer
            part.hold(variable, buffer, self._terms.apply(total.detail.combiner, variable, store.term))
