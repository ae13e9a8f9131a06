"""Choose the candidates of a search, and build them."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

from texpr_mlir.base.errors import CompileError
from texpr_mlir.bundle.compilation import Compilation
from texpr_mlir.files.folders import write_bundles
from texpr_mlir.files.host_compiler import with_library
from texpr_mlir.pipelines.compile import schedule_entry_point
from texpr_mlir.transforms.choices.steering import Steering, steered
from texpr_mlir.tuning.folder import Candidate, Search, key_of
from texpr_mlir.tuning.records import Choices, Sizes


def combinations(offered: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
    """Ways to make the decisions, the likeliest first. A decision that is left out is the compiler's.

    >>> list(combinations({"a": ["x", "y"], "b": ["z"]}))
    [{'a': 'x'}, {'b': 'z'}, {'a': 'y'}, {'a': 'x', 'b': 'z'}, {'a': 'y', 'b': 'z'}]
    """
    names, options = list(offered), list(offered.values())
    pending, seen = [(0, (0, 0), (0,) * len(names))], set[tuple[int, ...]]()
    while pending:
        total, _, ranks = heapq.heappop(pending)
        if total:
            yield {name: own[rank - 1] for name, own, rank in zip(names, options, ranks, strict=True) if rank}
        for at in range(len(names)):
            further = (*ranks[:at], ranks[at] + 1, *ranks[at + 1 :])
            if further[at] <= len(options[at]) and further not in seen:
                seen.add(further)
                heapq.heappush(pending, (total + 1, (sum(map(bool, further)), len(seen)), further))


class Builder:
    def __init__(self, compilation: Compilation, search: Search, ptxas: str | None):
        self._compilation, self._search, self._ptxas = compilation, search, ptxas

    def build_all(self, shapes: Sequence[Sizes], limit: int, report: Callable[[int, int, Candidate], None]) -> None:
        """The untuned build, and up to `limit` others for each shape. What the search holds already is kept."""
        name, wanted = self._search.name, list[tuple[Sizes, Choices]]()
        for sizes in shapes:
            with steered(steering := Steering(sizes, {})):
                schedule_entry_point(self._compilation.steered(name).checked, name, self._search.arch)
            wanted += [(sizes, choices) for choices in ({}, *islice(combinations(steering.offered), limit))]
        kept = [each for each in self._search.candidates if each.sizes in shapes]
        # Another `ptxas`, plug-in or TExpr makes other code of the same program.
        self._search.candidates = kept if kept and kept[0].bundle == self._build(kept[0].sizes, {})[0] else []
        self._search.is_built = False
        for done, (sizes, choices) in enumerate(wanted, 1):
            if candidate := self.add(sizes, choices):
                report(done, len(wanted), candidate)
        self._search.is_built = True
        self._search.save()

    def add(self, sizes: Sizes, choices: Choices) -> Candidate | None:
        """None if the search has it."""
        search = self._search
        if any(each.choices == choices for each in search.candidates_for(sizes)):
            return None
        # The sizes only rank the options, so what was built for another shape serves this one.
        twin = next((each for each in search.candidates if each.choices == choices), None)
        built = (twin.bundle, twin.problem) if twin else self._build(sizes, choices)
        search.candidates.append(Candidate(sizes, choices, *built))
        search.save()
        return search.candidates[-1]

    def _build(self, sizes: Sizes, choices: Choices) -> tuple[str | None, str | None]:
        search, compilation = self._search, self._compilation
        try:
            with steered(steering := Steering(sizes, choices)):
                lowered = compilation.steered(search.name).lower(search.name, [search.arch])
            if steering.unmet:
                return None, f"the other choices rule out {steering.unmet[0]}"
            bundle = compilation.bundle(lowered, self._ptxas)
        except CompileError as error:
            if not choices:
                raise
            return None, error.diagnostics[0].message
        key = key_of(bundle.files[f"{search.name}.c"].decode())
        if not (search.bundle_folder(key) / bundle.library_file).is_file():
            write_bundles(search.bundle_folder(key), [with_library(bundle)])
        return key, None
