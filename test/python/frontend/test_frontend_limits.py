"""Large programs build, those past a limit are refused, and no text ends in anything but a module or a diagnostic."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interpreting import interpret

from texpr_mlir.base.errors import CompileError
from texpr_mlir.frontend import limits, parse_source

DEEP = f"this is nested deeper than the limit of {limits.NESTING} levels"


def in_function(body, items=""):
    return f"{items}\npub fn f(x: i32[N]): (y: i32[N]) {{ {body} }}"


def chain(count, link):
    return "\n".join(link.format(this=number + 1, last=number) for number in range(count))


LARGE = {
    "sum": (in_function("y(i) = " + " + ".join(f"x(i) * {n}" for n in range(2000))), 1999000),
    "sum of tensors": (in_function("y = " + " + ".join(["x"] * 2000)), 2000),
    "conditions": (in_function("y(i) = " + " || ".join(f"i == {n}" for n in range(2000))), 1),
    "indices": (in_function(f"let v0 = N\n{chain(2000, 'let v{this} = v{last} / 2 + N')}\ny = v2000"), 1),
    "powers": (in_function(f"let v0 = N\n{chain(200, 'let v{this} = (v{last} + N) * v{last} - N')}\ny = v200"), 1),
    "consts": (in_function("y = C2000", "const C0 = 0\n" + chain(2000, "const C{this} = C{last} + 1")), 2000),
    "branches": (in_function(" else ".join(f"if x[0] == {150 - n} {{ y = {n} }}" for n in range(150))), 149),
    "brackets": (in_function("y = " + "1 + (" * 190 + "x" + ")" * 190), 191),
    "calls": (
        in_function(
            "y = g50(x)", "fn g0(t) : [1] { return t }\n" + chain(50, "fn g{this}(t): [1] {{ return g{last}(t) + 1 }}")
        ),
        51,
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_program_builds(name):
    source, expected = LARGE[name]
    assert interpret(source, {"x": np.ones(1, np.int32)})["y"] == expected


TOO_LARGE = {
    "characters": (" " * 2_000_001, "the source is longer than the limit of 2000000 characters"),
    "tokens": (";" * 250_001, "the source has more than the limit of 250000 tokens"),
    "name": ("n" * 256, "this name is longer than the limit of 255 characters"),
    "number": (in_function("y = " + "1" * 5000), "this number is longer than the limit of 100 characters"),
    "brackets": (in_function("y = " + "(" * 5000), DEEP),
    "blocks": (in_function("if 1 {" * 5000), DEEP),
    "prefixes": (in_function("y = " + "~" * 5000 + "1"), DEEP),
    "choices": (in_function("y = " + "1 ? 1 : " * 1000 + "1"), DEEP),
    "exits": (in_function("if x[0] { return }\n" * 500), DEEP),
    "rank": (in_function(f"let t [{'1, ' * 17}]"), "`t` has 17 dimensions, more than the limit of 16"),
    "elements": (in_function("let t [1 << 30, 1 << 30]"), "`t` has more than the limit of 2^48 elements"),
    "indices": (in_function(f"par ({'1, ' * 33}) {{ }}"), "this has 33 indices, more than the limit of 32"),
    "consts": (
        in_function("", chain(300, "const C{last} = C{this}") + "\nconst C300 = 1"),
        "consts refer to later ones deeper than the limit of 200 levels",
    ),
    "calls": (
        in_function("", "fn g0() { }\n" + chain(300, "fn g{this}() {{ g{last}() }}")),
        "once inlined, this call nests deeper than the limit of 200 levels",
    ),
    "inlining": (
        in_function("", "fn g0() { }\n" + chain(40, "fn g{this}() {{ g{last}(); let g{last} = g{last}() }}")),
        "with its calls inlined, `g15` has more than the limit of 250000 operands and statements",
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_program_past_a_limit_is_refused(name):
    source, message = TOO_LARGE[name]
    with pytest.raises(CompileError) as raised:
        parse_source(source, "f.texpr")
    assert raised.value.diagnostics[0].message == message


@pytest.mark.parametrize("fault", ["y = missing{this}", "y = * {this}"])
def test_errors_stop_at_their_limit(fault):
    with pytest.raises(CompileError) as raised:
        parse_source(in_function(chain(100, fault)), "f.texpr")
    assert len(raised.value.diagnostics) == limits.ERRORS


MANUAL = Path(__file__).parents[3] / "docs" / "language.md"


def mutations():
    programs = re.findall(r"```texpr\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    programs = [re.findall(r"\w+|\s+|[=!<>&|+*.]+|.", program) for program in programs]
    words = sorted({word for program in programs for word in program})
    edits = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 2), st.sampled_from(words)), min_size=1, max_size=2)

    def mutated(program, edits):
        program = list(program)
        for position, removed, word in edits:
            program[position % len(program) : position % len(program) + removed] = [word]
        return "".join(program)

    return st.builds(mutated, st.sampled_from(programs), edits)


@given(st.deferred(mutations))
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
def test_mutated_source_gives_valid_ir_or_a_located_diagnostic(source):
    try:
        module = parse_source(source, "f.texpr")
    except CompileError as error:
        assert error.diagnostics and all(diagnostic.place for diagnostic in error.diagnostics)
    else:
        assert module.operation.verify()
