"""A seeded slice of the fuzzer. `python -m tools.fuzz` does a long run."""

from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from tools.fuzz.graphs import graph
from tools.fuzz.judge import Finding, judge_program, judge_text
from tools.fuzz.mutations import corpus, mutants
from tools.fuzz.programs import samples
from tools.fuzz.ragged import ragged
from tools.fuzz.reduce import reduce_sample
from tools.fuzz.storage import storage

SLICE = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck), report_multiple_bugs=False)


@seed(1)
@settings(SLICE, max_examples=9, phases=[Phase.generate])  # Shrinking takes minutes; `reduce_sample` takes seconds.
@given(samples())
def test_generated_programs_give_the_right_answers(sample):
    try:
        judge_program(sample)
    except Finding as finding:
        note(f"{sample!r}\nreduced:\n{reduce_sample(sample, finding)!r}")
        raise


@pytest.mark.parametrize("generate", [graph, ragged, storage])
@pytest.mark.parametrize("number", range(2))
def test_generated_graphs_give_the_right_answers(generate, number):
    judge_program(generate(Random(number)), "simulator", [["sm_80", "sm_90a"][number % 2]])


@seed(1)
@settings(SLICE, max_examples=200)
@given(mutants())
def test_a_mutated_source_gives_a_program_or_a_diagnostic(text):
    assert judge_text(text, builds=len(text) % 16 == 0) in ("refused", "checked", "built")


def test_mutations_start_from_valid_programs():
    assert {judge_text(text, builds=False) for text in corpus()[::4]} == {"checked"}
