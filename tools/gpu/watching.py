"""Turn jobs into records, through workers that a kernel may kill or hang."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from texpr_mlir.base.supervisor import Deadline, Outcome, supervise
from tools.gpu.jobs import Job, label_of
from tools.gpu.results import Record

_BATCH = 16
_MARK = "========="  # It starts each line of compute-sanitizer.
_ALL_IS_WELL = re.compile(r"|COMPUTE-SANITIZER|ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards displayed.*")
_REPORT_LINES = 40


@dataclass(frozen=True)
class Watcher:
    """Its methods raise `TimeoutError` at the deadline, and `CannotStartError`. A record's `died` counts workers."""

    command: Sequence[str]
    timeout_s: float
    deadline: Deadline

    def plainly(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Record]]:
        """If a worker dies in one part of a job, the next does the job again. `without` tells it what to leave out."""
        pending = list(jobs)
        while pending:
            with closing(supervise(self.command, pending, self.timeout_s, self.deadline)) as outcomes:
                for outcome in (outcome for outcome in outcomes if outcome.job is not None):
                    job, label = pending.pop(0), label_of(outcome.stage)
                    without = job.get("without", {})
                    if outcome.failure and label and label not in without:
                        pending.insert(0, job | {"without": without | {label: _cause(outcome)}})
                        break
                    record = outcome.result or {"failures": [_cause(outcome)]}
                    yield job, record | {"died": len(without) + bool(outcome.failure)}

    def sanitized(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Record]]:
        """A sanitizer prints only so many errors, and in its own time. So after any, each job has a process alone."""
        for start in range(0, len(jobs), _BATCH):
            batch = jobs[start : start + _BATCH]
            records, problems = self._together(batch)
            if not problems:
                yield from zip(batch, records, strict=True)
                continue
            for job in batch:
                if len(batch) > 1:
                    records, problems = self._together([job])
                record = records[0] if records else {}
                yield job, record | {"failures": [*record.get("failures", ()), *problems]}

    def _together(self, jobs: Sequence[Job]) -> tuple[list[Record], list[str]]:
        """It stops at the first death."""
        records, printed, deaths = [], [], []
        with closing(supervise(self.command, jobs, self.timeout_s, self.deadline)) as outcomes:
            for outcome in outcomes:
                printed += [line.partition(_MARK)[2].strip() for line in outcome.printed]
                if outcome.failure:
                    deaths.append(_cause(outcome))
                    break
                records.append(outcome.result)
        report = [line for line in printed if not _ALL_IS_WELL.fullmatch(line)]
        return records, ["\n".join(report[:_REPORT_LINES])] * bool(report) + deaths


def _cause(outcome: Outcome) -> str:
    where = f" in {outcome.stage}" if outcome.stage and not label_of(outcome.stage) else ""
    return "\n".join([f"{outcome.failure}{where}", *[line for line in outcome.printed if _MARK not in line][-8:]])
