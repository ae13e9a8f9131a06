"""Make identifiers of a model's names, whatever they hold."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.syntax.lexer import SPECIAL_WORDS

_LONGEST = 200
_MEANINGFUL = "exists edge undef inf nan true false size from import ptx cuda texpr tile"
RESERVED = {*SPECIAL_WORDS, *_MEANINGFUL.split(), *map(str, DType)}


def identifier(text: str) -> str:
    """
    >>> identifier("0.größe/*")
    '_0_gr_e_'
    """
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text)[-_LONGEST:]
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def quoted(name: str) -> str:
    return name if name == identifier(name) and name not in SPECIAL_WORDS else f"`{name}`"


def fresh(text: str, taken: set[str]) -> str:
    """Adds the name to those that are taken."""
    stem = identifier(text)
    tries = itertools.chain([stem], (f"{stem}_{n}" if stem[-1].isdigit() else f"{stem}{n}" for n in itertools.count(2)))
    name = next(name for name in tries if name not in taken and name not in RESERVED)
    taken.add(name)
    return name


def shortened(labels: Sequence[tuple[str, ...]], taken: set[str]) -> list[str]:
    """The shortest end of each path that no other has.

    >>> shortened([("a", "attention", "dense"), ("a", "output", "dense"), ("a", "norm"), ("a", "0")], set())
    ['attention_dense', 'output_dense', 'norm', 'a_0']
    """
    ends = Counter(label[start:] for label in set(labels) for start in range(len(label)))

    def end_of(label: tuple[str, ...]) -> str:
        starts = reversed(range(len(label) - (label[-1] in ("weight", "bias"))))
        found = ("_".join(label[n:]) for n in starts if ends[label[n:]] == 1 and not label[n].isdigit())
        return next((name for name in found if name not in taken and name not in RESERVED), "_".join(label))

    return [fresh(end_of(label), taken) for label in labels]
