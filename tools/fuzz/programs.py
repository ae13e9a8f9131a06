"""Generate a well-typed program with no races, some calls of it, and their right answers.

To cover a new feature, write a function that adds statements to a `Draft`, and give it a weight in `MAKERS`.
"""

import re
from collections.abc import Callable
from functools import partial
from random import Random

import numpy as np
from hypothesis import strategies

from tools.fuzz import comprehensions, loops, products, tiles
from tools.fuzz.chains import chain
from tools.fuzz.contractions import contraction
from tools.fuzz.draft import Draft
from tools.fuzz.graphs import graph
from tools.fuzz.oracle import World, listed
from tools.fuzz.ragged import ragged
from tools.fuzz.samples import Call, Sample
from tools.fuzz.softmaxes import softmax
from tools.fuzz.sorting import add_sorting
from tools.fuzz.statements import braced
from tools.fuzz.storage import storage
from tools.fuzz.strides import sometimes_strided

MAKERS: dict[Callable[[Draft], None], int] = {
    comprehensions.add_update: 6,
    comprehensions.add_definition: 5,
    loops.add_nest: 10,
    loops.add_rows: 5,
    comprehensions.add_window: 1,
    comprehensions.add_scatter: 2,
    comprehensions.add_function: 1,
    comprehensions.add_slice_update: 2,
    comprehensions.add_row_call: 1,
    comprehensions.add_pair_call: 1,
    add_sorting: 1,
    tiles.add_tiled_map: 1,
    tiles.add_tiled_sum: 1,
    tiles.add_tiled_totals: 3,
}
_PRODUCT_SHARE = 0.08
_CONTRACTION_SHARE = 0.08
_CHAIN_SHARE = 0.15
_SOFTMAX_SHARE = 0.1
_ATTEMPTS = 8


def samples() -> strategies.SearchStrategy[Sample]:
    """Hypothesis makes every choice but the values in the tensors."""
    return strategies.randoms(use_true_random=False).map(generate)


def generate(random: Random) -> Sample:
    if random.randrange(100) >= 100 * (1 - _CHAIN_SHARE):
        return chain(random)
    if random.randrange(100) >= 100 * (1 - _CONTRACTION_SHARE):
        return contraction(random)
    if random.randrange(100) >= 100 * (1 - _SOFTMAX_SHARE):
        return softmax(random)
    has_products = random.randrange(100) >= 100 * (1 - _PRODUCT_SHARE)
    sizes = _product_sizes(random) if has_products else _plain_sizes(random)
    fixed = {name: value for name, value in sizes[0].items() if random.randrange(5) == 4}
    if random.randrange(8) == 7:
        fixed = random.choice(sizes)
    sizes = sizes[:1] if len(fixed) == len(sizes[0]) else sizes
    draft = Draft(random, [World(each | fixed, has_specials=number == 1) for number, each in enumerate(sizes)])
    for _ in range(draft.pick([1, 1, 2]) if has_products else 0):
        _insist(draft, lambda: products.add_product)
    for _ in range(draft.pick([0, 0, 1]) if has_products else draft.pick([1, 1, 2, 2, 3, 4])):
        _insist(draft, partial(draft.weighted, MAKERS))
    for part in list(draft.contents.parts):
        if part.tensor.may_keep_precision and (draft.mentions(part.tensor.name) <= 2 or draft.chance(0.75)):
            draft.attempt(partial(comprehensions.keep, tensor=part.tensor))
    if not draft.contents.results and not draft.contents.updated:
        draft.attempt(lambda draft: comprehensions.keep(draft, draft.parameter([draft.sizes[0]])))
    return _finished(draft, fixed)


_PLAIN = {"program": generate, "graph": graph, "slice": ragged, "storage": storage}
GENERATORS = {kind: partial(sometimes_strided, own) for kind, own in _PLAIN.items()}


def _insist(draft: Draft, choose: Callable[[], Callable[[Draft], None]]) -> None:
    for _ in range(_ATTEMPTS):
        if draft.attempt(choose()):
            return


def _plain_sizes(random: Random) -> list[dict[str, int]]:
    ragged = {name: random.choice([2, 3, 4, 5, 6, 7, 8, 9]) for name in "NMK"}
    long = {name: random.choice([1, 2, 3, 4]) for name in "NMK"}
    long[random.choice("NMK")] = random.choice([16, 31, 32, 33, 40, 64, 65, 130, 257, 300, 1025, 4100, 9001])
    edge = {name: random.choice([1, 1, 0, 2, 3]) for name in "NMK"}
    return [ragged, long, edge]


def _product_sizes(random: Random) -> list[dict[str, int]]:
    """The copy engine takes the first kind of rows, and not the second."""
    kinds = ([8, 16, 24, 40, 64, 72, 136], [3, 5, 17, 33, 67], [1, 0, 8, 2])
    return [{name: random.choice(kind) for name in "NMK"} | {"B": random.choice([1, 2, 3])} for kind in kinds]


def _finished(draft: Draft, fixed: dict[str, int]) -> Sample:
    contents = draft.contents
    parameters = [t for t in contents.parameters if draft.mentions(t.name) or t in contents.updated]
    header = [f"{'mut ' * (tensor in contents.updated)}{tensor}" for tensor in parameters]
    body, outputs = list(contents.body), {tensor.name: tensor for tensor in [*contents.updated, *contents.results]}
    results = f": ({listed(contents.results)})" if contents.results else ""
    if len(contents.results) == 1 and not contents.approximate and draft.chance(0.4):
        [only] = contents.results
        body, results = [f"let {only}", *body, f"return {only.name}"], f": {only.dtype}{only.shape_text}"
        outputs["out"] = outputs.pop(only.name)
    used = [size.text for size in draft.sizes if re.search(rf"\b{size}\b", "\n".join([*header, results, *body]))]
    passed = [name for name in used if not any(name == e.text for tensor in parameters for e in tensor.shape)]
    header += [f"{name}: size" for name in passed]
    body[:0] = [line for name in used if draft.chance(0.15) for line in _requirement(draft, name)]
    source = "\n".join([*contents.items, braced(f"pub fn f({listed(header)}){results}", "\n".join(body))]) + "\n"
    calls = [
        Call(
            {tensor.name: world.inputs[tensor.name] for tensor in parameters}
            | {name: np.array(world.sizes[name]) for name in passed if name not in fixed},
            {name: world.arrays[tensor.name][0] for name, tensor in outputs.items()},
        )
        for world in contents.worlds
    ]
    defines = {name: value for name, value in fixed.items() if name in used} | contents.defines
    return Sample(source, defines, calls, frozenset(tensor.name for tensor in contents.approximate))


def _requirement(draft: Draft, name: str) -> list[str]:
    values = [world.sizes[name] for world in draft.contents.worlds]
    divisor = int(np.gcd.reduce(values))
    truths = [f"{name} <= {max(values)}", f"{name} >= {min(values)}"] + [f"{name} % {divisor} == 0"] * (divisor > 1)
    return [f"require {draft.pick(truths)}"]
