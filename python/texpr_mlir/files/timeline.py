"""What a profiled kernel records, and its conversion to the Trace Event Format that Perfetto opens.

The record is one tensor of `u64`. Its first word counts the warps that have asked for a page, and the pages follow.
A page has the words of `Field`, and then an event in each word: the cycle, the region's number, and a `Phase`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

FORMAT_VERSION = 1
PARAMETER = "texpr_timeline"
PHASE_BITS, REGION_BITS = 2, 14
CODE_BITS = PHASE_BITS + REGION_BITS
_PAGES_FOR_A_BLOCK = 128  # Several launches of the largest block.


class Field(IntEnum):
    BLOCK = 0
    WARP = 1
    MULTIPROCESSOR = 2
    START_NS = 3
    END_NS = 4
    END = 5  # The page's first unused word.
    LAST = 6  # The event that ends the kernel, which has room even in a full page.


class Phase(IntEnum):
    BEGIN = 0
    READY = 1  # The wait for a ring's slot is over.
    END = 2


@dataclass(frozen=True)
class Region:
    name: str
    place: str


@dataclass(frozen=True)
class Slice:
    region: Region
    start_cycle: int
    cycles: int


@dataclass(frozen=True)
class Page:
    """One warp in one launch. The first slice is its whole kernel."""

    words: Sequence[int]
    slices: list[Slice]

    def __getitem__(self, field: Field) -> int:
        return self.words[field]


@dataclass(frozen=True)
class Timeline:
    blocks: int  # The first of each launch, which are recorded.
    events: int  # In each page.

    @property
    def page_words(self) -> int:
        return len(Field) + self.events

    @property
    def pages(self) -> int:
        return self.blocks * _PAGES_FOR_A_BLOCK

    @property
    def words(self) -> int:
        return 1 + self.pages * self.page_words

    def read(self, record: Any, regions: Sequence[Region]) -> list[Page]:
        pages = record[1:].reshape(self.pages, self.page_words)[: int(record[0])]
        used = [page[: int(page[Field.END])].tolist() for page in pages]
        return [Page(words, _slices([*words[len(Field) :], words[Field.LAST]], regions)) for words in used]

    def losses(self, record: Any, pages: Sequence[Page]) -> Iterator[str]:
        if (missed := int(record[0]) - self.pages) > 0:
            yield f"{missed} warps of later launches found no room; there is room for {self.pages}"
        if full := sum(page[Field.END] == self.page_words for page in pages):
            yield f"{full} warps may have had more than {self.events} events; raise --events"


def _slices(events: Sequence[int], regions: Sequence[Region]) -> list[Slice]:
    """A region whose end found no room is left out."""
    begun, slices = dict[int, int](), []
    for event in events:
        cycle, number, phase = event >> CODE_BITS, (event >> PHASE_BITS) % 2**REGION_BITS, event % 2**PHASE_BITS
        if phase == Phase.BEGIN:
            begun[number] = cycle
        else:
            region = regions[number]
            region = Region(f"wait to {region.name}", region.place) if phase == Phase.READY else region
            slices.append(Slice(region, begun[number], cycle - begun[number]))
    return sorted(slices, key=lambda each: (each.start_cycle, -each.cycles))


def as_trace(pages: Sequence[Page], device: str) -> dict[str, Any]:
    """A block is a process, and a warp a thread. Each multiprocessor's cycles are tied to the device's clock once."""
    cycles = sum(page.slices[0].cycles for page in pages)
    cycle_ns = sum(page[Field.END_NS] - page[Field.START_NS] for page in pages) / max(cycles, 1) or 1
    first_ns = min((page[Field.START_NS] for page in pages), default=0)
    anchors, blocks, warps, events = dict[int, Page](), dict[str, int](), set(), []
    for page in pages:
        anchor = anchors.setdefault(page[Field.MULTIPROCESSOR], page)
        block = f"{page.slices[0].region.name}, block {page[Field.BLOCK]}"
        pid = blocks.setdefault(block, 100 * (len(blocks) + 1))
        track = {"pid": pid, "tid": pid + 1 + page[Field.WARP]}  # The threads of all processes must differ.
        warps.add((track["pid"], track["tid"], page[Field.WARP]))
        for each in page.slices:
            start_ns = anchor[Field.START_NS] - first_ns + (each.start_cycle - anchor.slices[0].start_cycle) * cycle_ns
            start_ns, end_ns = (max(0, round(time)) for time in (start_ns, start_ns + each.cycles * cycle_ns))
            times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
            details = {"place": each.region.place, "cycles": each.cycles}
            events.append({"ph": "X", "name": each.region.name, **track, **times, "args": details})
    names = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for name, pid in blocks.items()]
    for pid, tid, warp in sorted(warps):
        names.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": f"warp {warp}"}})
    about = {"format_version": FORMAT_VERSION, "device": device}
    return {"traceEvents": names + events, "displayTimeUnit": "ns", "otherData": about}
