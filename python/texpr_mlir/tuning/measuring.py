"""Measure the candidates of a search, and say which won. No MLIR."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.base.supervisor import CannotStartError, supervise
from texpr_mlir.tuning.folder import TIMED_OUT, Candidate, Result, Results, Search, key_of
from texpr_mlir.tuning.records import Entry, Sizes, Tuning, ranges_around, spell
from texpr_mlir.tuning.worker import open_device

_LEAST_GAIN = 0.02  # Less than this may be noise, and is not worth a variant.


@dataclass(frozen=True)
class Bench:
    """`backend` is "gpu" or "sim"."""

    search: Search
    backend: str
    repeats: int
    timeout_s: float
    weights: Path | None = None

    @cached_property
    def device(self) -> str:
        with open_device(self.backend, self.search.arch) as device:
            return device.description

    @property
    def unit(self) -> str:
        return "us" if self.backend == "gpu" else "instructions"

    @cached_property
    def results(self) -> Results:
        return Results(self.search, f"{self.device}{self.weights or ''}", self.timeout_s)

    def measure(self, report: Callable[[int, int, Candidate, Result], None]) -> None:
        """Whatever has no result yet. `report` is told how many of how many are done, and of the last."""
        search, waiting = self.search, dict[str, Candidate]()
        for sizes in search.shapes:
            for candidate in search.candidates_for(sizes):
                if self.results.of(candidate) is None:
                    waiting.setdefault(key_of(sizes, candidate.bundle), candidate)
        jobs = [
            {
                "key": key,
                "sizes": each.sizes,
                "weights": self.weights and str(self.weights.absolute()),
                "bundle": self._folder(each),
                "untuned": self._folder(self._untuned(each)),
            }
            for key, each in waiting.items()
        ]
        command = [sys.executable, "-P", "-m", "texpr_mlir.tuning.worker", self.backend, search.arch, str(self.repeats)]
        try:
            outcomes = (outcome for outcome in supervise(command, jobs, self.timeout_s) if outcome.job is not None)
            for done, outcome in enumerate(outcomes, 1):
                candidate = waiting[outcome.job["key"]]
                result = Result(problem=outcome.failure) if outcome.failure else Result(**outcome.result)
                if result.problem and (not candidate.choices or outcome.stage == "the untuned build"):
                    hint = "\nhelp: allow it longer with --timeout" * (result.problem == TIMED_OUT)
                    raise LaunchError(
                        f"error: the untuned build fails at {spell(candidate.sizes)}: {result.problem}{hint}"
                    )
                self.results.add(candidate, result)
                report(done, len(jobs), candidate, result)
        except CannotStartError as error:
            raise LaunchError(f"error: the process that measures did not start\nnote: {error}") from None

    def _untuned(self, candidate: Candidate) -> Candidate:
        return self.search.candidates_for(candidate.sizes)[0]

    def _folder(self, candidate: Candidate) -> str:
        return str(self.search.bundle_folder(candidate.bundle or "").absolute())

    def gainers(self, sizes: Sizes) -> list[tuple[float, Candidate]]:
        """The candidates that clearly beat the untuned build, with their costs, the best first. That build is last."""
        results = [(self.results.of(each), each) for each in self.search.candidates_for(sizes)]
        untuned, *others = [(result.cost, each) for result, each in results if result and result.cost is not None]
        faster = [(cost, each) for cost, each in others if cost < untuned[0] * (1 - _LEAST_GAIN)]
        return [*sorted(faster, key=lambda item: item[0]), untuned]

    def tuning(self) -> Tuning:
        entries = []
        for sizes in self.search.shapes:
            gainers = self.gainers(sizes)
            (cost, best), untuned = gainers[0], gainers[-1][0]
            measured = self.device, self.unit, round(untuned, 2), round(cost, 2)
            entries.append(Entry(self.search.arch, sizes, ranges_around(sizes), best.choices, *measured))
        return Tuning(self.search.fingerprint, tuple(entries))
