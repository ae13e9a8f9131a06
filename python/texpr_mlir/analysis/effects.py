"""Which tensors some ops read and write, through any windows and aliases."""

from collections.abc import Iterable
from typing import NamedTuple

from mlir import ir

from texpr_mlir.analysis.accesses import Access, accesses_in
from texpr_mlir.dialect.buffers import tensors_behind


class Effects(NamedTuple):
    """An update counts only as a write."""

    reads: set[ir.Value]
    writes: set[ir.Value]

    @staticmethod
    def of(accesses: Iterable[Access]) -> "Effects":
        found = Effects(set(), set())
        for access in accesses:
            (found.writes if access.writes else found.reads).update(tensors_behind(access.root))
        return found

    @property
    def touched(self) -> set[ir.Value]:
        return self.reads | self.writes

    def shared_with(self, other: "Effects") -> set[ir.Value]:
        """The tensors that keep the two in order: one writes them, and the other touches them."""
        return (self.writes & other.touched) | (self.reads & other.writes)

    def add(self, other: "Effects") -> None:
        self.reads.update(other.reads)
        self.writes.update(other.writes)


def effects_of(*ops: ir.OpView) -> Effects:
    return Effects.of(access for op in ops for access in accesses_in(op))
