"""Count the instructions that a warp runs in a kernel's main loop and epilogue, from NVIDIA's disassembler. No MLIR.

Of the ways round a loop, a warp normally takes the shortest that does all its work: every instruction for the tensor
cores, and every load and store. That leaves out masks, rare corrections and spinning. An inner loop counts once.
"""

import math
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from texpr_mlir.bundle.ptxas import toolkit_path

_LINE = re.compile(r"^(\.L\w+):|^\s+/\*\w+\*/\s+(@\S+\s+)?([\w.]+)(.*);", re.MULTILINE)
_MATRIX = re.compile(r"[HQI]GMMA\.(\d+)x(\d+)x(\d+)|[HQI]MMA\.(16)(8)(\d+)")
_LOADS = ("LDG", "LDGSTS")
_MOVES = (*_LOADS, "STG", "STSM", "UTMASTG")


@dataclass(frozen=True)
class Code:
    """A kernel with no loop around its work is all `loop`."""

    loop: int  # Instructions, in one trip.
    loop_terms: int  # The multiply-adds of that trip on the tensor cores.
    loop_depth: int  # The most of them that go into one sum.
    loop_lane_bytes: int  # What each lane loads in it from global memory.
    epilogue: int  # Instructions from one tile's last product to the next one's first.


@dataclass(frozen=True)
class _Instruction:
    opcode: str
    result: str
    followers: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def shape(self) -> list[int]:
        """Of its product on the tensor cores. The depth is last."""
        found = _MATRIX.match(self.opcode)
        return [int(extent) for extent in found.groups() if extent] if found else [0]

    @property
    def terms(self) -> int:
        return math.prod(self.shape)

    @property
    def lane_bytes(self) -> int:
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        return (self.name in _LOADS) * (int(bits[1]) // 8 if bits else 4)


@lru_cache(maxsize=64)
def disassemble(cubin: bytes) -> dict[str, str]:
    """The listing of each kernel."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        command = [str(toolkit_path("bin/nvdisasm")), "--print-code", "--no-dataflow", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    _, *parts = re.split(r"^\.text\.(\S+):$", listing, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def count_code(listing: str) -> Code:
    r"""
    >>> lines = ["NOP", "HGMMA.64x8x16 R0", "@P0 BRA `(.L2)", "FSEL R1", "@P1 BRA `(.L1)", "STG R0", "EXIT"]
    >>> labels = {1: ".L1:\n", 4: ".L2:\n"}
    >>> count_code("".join(f"{labels.get(n, '')}  /*{n}*/ {line} ;\n" for n, line in enumerate(lines)))
    Code(loop=3, loop_terms=8192, loop_depth=16, loop_lane_bytes=0, epilogue=3)
    """
    graph = _Graph(_parse(listing))
    code, loops = graph.code, graph.loops()
    has_products = any(instruction.terms for instruction in code)

    def work_in(members: Collection[int]) -> int:
        return sum(code[at].terms if has_products else code[at].lane_bytes for at in members)

    working = {head: members for head, members in loops.items() if work_in(members)}
    innermost = [head for head in working if not any(other != head and other in working[head] for other in working)]
    main = max(innermost, key=lambda head: work_in(working[head]), default=None)
    trip = graph.usual_way(main, loops)
    around = max((head for head in loops if head != main and main in loops[head]), key=graph.earliness, default=None)
    whole, inside = graph.usual_way(around, loops), set(trip)
    busy = [n for n, at in enumerate(whole) if at in inside or code[at].terms]
    epilogue = len(whole) - (busy[-1] + 1 - busy[0]) if busy else 0
    depths = Counter[str]()
    for at in trip:
        depths[code[at].result] += code[at].shape[-1]
    terms, lane_bytes = sum(code[at].terms for at in trip), sum(code[at].lane_bytes for at in trip)
    return Code(len(trip), terms, max(depths.values()), lane_bytes, epilogue)


def _parse(listing: str) -> list[_Instruction]:
    """One more instruction, at the end, stands for leaving the kernel."""
    lines, labels = list[tuple[str, str, str]](), dict[str, int]()
    for label, guard, opcode, operands in _LINE.findall(listing):
        if label:
            labels[label] = len(lines)
        else:
            lines.append((guard, opcode, operands))

    def followers(at: int, guard: str, opcode: str, operands: str) -> tuple[int, ...]:
        leaves_loop = opcode.startswith("CALL") and "(.L" in operands  # ptxas spells some branches so.
        if not opcode.startswith(("BRA", "BRX", "EXIT", "RET")) and not leaves_loop:
            return (at + 1,)
        targets = [labels[label] for label in re.findall(r"\.L\w+", operands)] + [len(lines)] * (opcode == "EXIT")
        may_go_on = guard or (opcode.startswith("BRA") and "," in operands)
        return (*targets, at + 1) if may_go_on else tuple(targets)

    code = [_Instruction(line[1], line[2].partition(",")[0], followers(at, *line)) for at, line in enumerate(lines)]
    return [*code, _Instruction("", "", ())]


class _Graph:
    def __init__(self, code: list[_Instruction]):
        self.code, finished, seen = code, list[int](), {0}
        stack = [(0, iter(code[0].followers))]
        while stack:
            if (following := next((at for at in stack[-1][1] if at not in seen), None)) is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, iter(code[following].followers)))
        # Only an edge that closes a loop leads to an instruction that finished later.
        self._finished = {at: n for n, at in enumerate(finished)}
        self._leaders: dict[int, list[int]] = {at: [] for at in finished}
        for at in finished:
            for following in code[at].followers:
                self._leaders[following].append(at)

    def earliness(self, at: int) -> int:
        return self._finished[at]

    def _ends_of(self, head: int) -> list[int]:
        return [at for at in self._leaders[head] if self.earliness(at) <= self.earliness(head)]

    def loops(self) -> dict[int, set[int]]:
        """The instructions of each, by its first."""
        loops = {}
        for head in filter(self._ends_of, self._finished):
            loops[head], pending = {head}, self._ends_of(head)
            while pending:
                if (at := pending.pop()) not in loops[head]:
                    loops[head].add(at)
                    pending += self._leaders[at]
        return loops

    def usual_way(self, head: int | None, loops: dict[int, set[int]]) -> list[int]:
        """Round the loop that starts at `head`, or with None through the kernel."""
        members = self._finished if head is None else loops[head]
        best: dict[int, tuple[int, int, int, int]] = {}  # Terms, moves, minus the length, and the one before.
        for at in sorted(members, key=self.earliness, reverse=True):
            ways = ((*best[leader][:3], leader) for leader in self._leaders[at] if leader in best)
            terms, moves, length, leader = max(ways, default=(0, 0, 0, -1))
            best[at] = terms + self.code[at].terms, moves + (self.code[at].name in _MOVES), length - 1, leader
        ends = self._leaders.get(len(self.code) - 1, [0]) if head is None else self._ends_of(head)
        way = [max(ends, key=best.__getitem__)]
        while (leader := best[way[-1]][3]) >= 0:
            way.append(leader)
        return way[::-1]
