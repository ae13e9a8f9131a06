"""A generated program, with some calls of it and their right answers."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Call:
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    """Outputs are exact, but for those named in `approximate`."""

    source: str
    defines: dict[str, int]
    calls: list[Call]
    approximate: frozenset[str] = frozenset()
    unfused: str | None = None  # The same program, with a kernel for each statement.
    plan: int | None = None  # Counts round the plans of each product. None leaves them to the cost model.
    tolerance: float = 1e-5  # Relative and absolute.

    def __repr__(self) -> str:
        plan = "" if self.plan is None else f"// with plan number {self.plan}\n"
        return plan + "".join(f"// -D {name}={value}\n" for name, value in self.defines.items()) + self.source
