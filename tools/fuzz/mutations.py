"""Damage a program's text, as a slip of the hand or a misreading of the manual would."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from random import Random

from hypothesis import strategies

from texpr_mlir.base.dtypes import DType
from tools.fuzz.programs import generate

_EXAMPLES = Path(__file__).parents[2] / "examples"
_TOKEN = re.compile(r"\s+|//[^\n]*|\d[\w.]*|\w+|\.\.\.|[-+*/&|^<>=!]+|.")
_KEYWORDS = "pub fn def const tile mut in let par seq if else while break return require where size undef edge extern"
_BUILT_INS = "pad cumsum bitcast cdiv min max clamp abs exp pow fma popcount isnan inf nan true false out float"
_OPERATORS = "= += +=! -= /= *=! max= min=! argmax=! &&=! ^= + - * / % << >> < <= == != & | ^ && || ! ~ -> ? :"
_MARKS = '( ) [ ] { } , ; ... [] () [:] [...] [?] {shared} {reg} {global} @tf32 @grid @unroll // # " \\ é \x00 \ufeff'
_NUMBERS = "0 1 2 -1 7 64 1000000 2147483648 9223372036854775807 99999999999999999999 0xff 0x 0.5 1e999 1e-999 1."
_VOCABULARY = [*f"{_KEYWORDS} {_BUILT_INS} {_OPERATORS} {_MARKS} {_NUMBERS}".split(" "), *DType, "\n", "\r"]
_GENERATED = 200
_MAX_LENGTH = 450


@cache
def corpus() -> list[str]:
    """The examples, and short generated programs."""
    files = sorted(path for path in _EXAMPLES.iterdir() if path.suffix in (".texpr", ".tc"))
    texts = [re.sub(r"(?m)^(//|#).*\n", "", path.read_text()) for path in files]
    generated = (generate(Random(number)).source for number in range(_GENERATED))
    texts = [text for text in texts if "extern fn" not in text]  # Its file of CUDA C++ would not be beside it.
    return texts + [source for source in generated if len(source) < _MAX_LENGTH]


def mutants() -> strategies.SearchStrategy[str]:
    return strategies.randoms(use_true_random=False).map(mutant)


def mutant(random: Random) -> str:
    text = random.choice(corpus())
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        tokens = _TOKEN.findall(text)
        places = [at for at, token in enumerate(tokens) if not token.isspace()]
        if places:
            random.choice(_EDITS)(random, tokens, random.choice(places))
        text = "".join(tokens)
    return text


def _class_of(token: str, tokens: Sequence[str]) -> Sequence[str]:
    for words in (list(DType), _OPERATORS.split(), ["par", "seq"], _BUILT_INS.split()):
        if token in words:
            return words
    names = [other for other in tokens if other.isidentifier() and other not in _VOCABULARY]
    return [*names, *_NUMBERS.split()[:4]] if token in names else _NUMBERS.split() if token[0].isdigit() else []


def _swap_for_alike(random: Random, tokens: list[str], at: int) -> None:
    """The likeliest edit to get past the parser."""
    for place in [*range(at, len(tokens)), *range(at)]:
        if alike := _class_of(tokens[place], tokens):
            tokens[place] = random.choice(alike)
            return


def _replace(random: Random, tokens: list[str], at: int) -> None:
    tokens[at] = random.choice(_VOCABULARY)


def _insert(random: Random, tokens: list[str], at: int) -> None:
    tokens.insert(at, f" {random.choice(_VOCABULARY)} ")


def _delete(random: Random, tokens: list[str], at: int) -> None:
    del tokens[at : at + random.choice([1, 1, 2, 3, 8, len(tokens)])]


def _repeat(random: Random, tokens: list[str], at: int) -> None:
    tokens[at:at] = tokens[at : at + random.choice([1, 2, 3, 4])] * random.choice([1, 1, 2, 10, 300])


def _change_brackets(random: Random, tokens: list[str], at: int) -> None:
    """Change, empty or remove the next innermost pair."""
    if found := re.search(r"[(\[]([^()\[\]]*)[)\]]", rest := "".join(tokens[at:])):
        form = random.choice(["({})", "[{}]", "", "()", "[]", "[{}, 0]", "({0}, {0})", "[:]", "[{0}:{0}]", "(...)"])
        tokens[at:] = [rest[: found.start()], form.format(found[1]), rest[found.end() :]]


def _move_line(random: Random, tokens: list[str], at: int) -> None:
    """Drop, move or copy a line, perhaps from another program."""
    lines = "".join(tokens).splitlines(keepends=True)
    donor = random.choice([lines, lines, lines, random.choice(corpus()).splitlines(keepends=True)])
    line = random.choice([line for line in donor if line.count("{") == line.count("}")] or donor)
    if line in lines and random.randrange(3):
        lines.remove(line)
    if random.randrange(3):
        lines.insert(random.randrange(len(lines) + 1), line)
    tokens[:] = lines


_EDITS: list[Callable[[Random, list[str], int], None]] = [
    *[_swap_for_alike] * 6,
    *[_change_brackets, _move_line] * 2,
    _replace,
    _insert,
    _delete,
    _repeat,
]
