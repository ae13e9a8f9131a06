"""What a loop's body does to memory, which decides how the loop can run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from texpr_mlir.reference.races import ASSIGN, ATOMIC_ASSIGN


@dataclass
class Effects:
    """By the slot of each buffer that is defined outside the loop. Slots from `first_slot` on are defined inside."""

    first_slot: int
    manners: dict[int, int] = field(default_factory=dict)
    data_dependent: set[int] = field(default_factory=set)
    converts: bool = False  # Some update rounds or wraps to another type at each step.
    lets: list[Sequence[int]] = field(default_factory=list)

    def note(self, buffer: int, manner: int, *, on_data: bool, converts: bool) -> None:
        if buffer < self.first_slot:
            self.manners[buffer] = self.manners.get(buffer, 0) | manner
            self.converts |= converts
            if on_data:
                self.data_dependent.add(buffer)

    def _commutes(self, buffer: int) -> bool:
        return self.manners[buffer].bit_count() == 1 and self.manners[buffer] != ASSIGN

    @property
    def is_reduction(self) -> bool:
        """Whether the iterations give the same result in any order, floats' rounding aside."""
        ordered = any(manners == ATOMIC_ASSIGN for manners in self.manners.values())
        return not (ordered or self.converts) and all(map(self._commutes, self.manners))

    @property
    def may_race(self) -> list[int]:
        """The buffers on which only a run can tell whether iterations collide."""
        return [buffer for buffer in sorted(self.data_dependent) if not self._commutes(buffer)]
