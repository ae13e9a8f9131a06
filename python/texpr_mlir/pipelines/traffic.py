"""Find the bank conflicts and the coalescing of a kernel's accesses, by working out one warp's addresses.

It reads the lowered kernel, so it sees what each rule really does. The warp is the first that makes the access, in the
first block and the first step of each loop, with every size at a round value.
"""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith, func, gpu, llvm, nvvm, scf

from texpr_mlir.analysis.facts import Facts, branches_around
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect.ops import defining_op, literal_of
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.scopes import function_of, outermost_pars
from texpr_mlir.dialect.signature import arguments_of
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import nested, parent_of
from texpr_mlir.dialect.types import is_buffer, is_index
from texpr_mlir.pipelines.results import AccessReport
from texpr_mlir.targets.nvvm.instructions import async_copy_of
from texpr_mlir.targets.nvvm.pointers import Space
from texpr_mlir.transforms.choices.steering import value_at

_SIZE = 4096
_STATEMENT = "texpr.statement "
BANKS, BANK_BYTES = 32, 4
_SECTOR_BYTES = 32
_MATRIX_ROWS, _MATRIX_ROW_BYTES = 8, 16

_Lanes = list[int] | None  # A value in each lane, unless it depends on data.

_FOLDS: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda a, b: a << b % 64,
    **dict.fromkeys(("shrui", "shrsi"), lambda a, b: a >> b % 64),
    **dict.fromkeys(("divui", "divsi"), lambda a, b: a // (b or 1)),
    **dict.fromkeys(("remui", "remsi"), lambda a, b: a % (b or 1)),
    **dict.fromkeys(("minsi", "minui"), min),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("extui", "extsi", "trunci"), int),
    "select": lambda test, a, b: a if test else b,
}
_SIGNED = (operator.lt, operator.le, operator.gt, operator.ge)
_TESTS = (operator.eq, operator.ne, *_SIGNED, *(lambda a, b, test=test: test(a % 2**64, b % 2**64) for test in _SIGNED))
_FIRST = (llvm.AddressOfOp, nvvm.BlockIdXOp, nvvm.ClusterId)


def number_statements(function: func.FuncOp) -> None:
    """Before lowering, which keeps locations. Many statements can come from one place."""
    for launch in outermost_pars(function):
        for number, statement in enumerate(structured_in(launch)):
            for op in nested(statement.op):
                op.operation.location = ir.Location.name(f"{_STATEMENT}{number}", statement.op.location)


def _statement_of(op: ir.OpView) -> int | None:
    name = op.location.name_str if op.location.is_a_name() else ""
    return int(name.removeprefix(_STATEMENT)) if name.startswith(_STATEMENT) else None


def report_traffic(module: ir.Module) -> dict[str, tuple[AccessReport, ...]]:
    """For each kernel, the worst access of each kind by each statement."""
    kernels = {op.sym_name.value: op for op in nested(module.operation, llvm.LLVMFuncOp)}
    launches = {launch.kernel.value[-1]: launch for launch in nested(module.operation, gpu.LaunchFuncOp)}
    return {name: _traffic(kernels[name], launch) for name, launch in launches.items()}


def _traffic(kernel: llvm.LLVMFuncOp, launch: gpu.LaunchFuncOp) -> tuple[AccessReport, ...]:
    facts, worst = Facts(launch), dict[Hashable, AccessReport]()

    def round_value(value: ir.Value) -> int:
        return max(facts.interval(value).low, min(_SIZE, facts.interval(value).high))

    sizes = {argument.name: round_value(v) for argument, v in arguments_of(function_of(launch)) if is_index(v)}
    given = {
        own: 0 if is_buffer(value) else round_value(value) if (known := value_at(value, sizes)) is None else known
        for own, value in zip(kernel.body.blocks[0].arguments, launch.kernelOperands, strict=True)
        if is_buffer(value) or is_index(value)
    }
    warps = [_Warp(number, given) for number in range(kernel.attributes["nvvm.reqntid"][0] // WARP_THREADS)]
    for op in _needed(kernel):
        for pointer, kind, size_bytes, lanes in _accesses(op):
            warp, active = next(((warp, own) for warp in warps if (own := warp.reaching(op))), (None, []))
            if warp is not None:
                report = _measured(op, pointer, kind, size_bytes, warp[pointer], [n for n in active if n < lanes])
                key = report.place, report.statement, report.level, kind
                worst[key] = max(worst.get(key, report), report, key=lambda each: (each.excess or 0, each.lane_bytes))
    return tuple(worst.values())


def _needed(kernel: llvm.LLVMFuncOp) -> list[ir.OpView]:
    """Without the loads that LLVM will drop, such as those that only gave `cp.async` its address."""
    ops, used = list[ir.OpView](), set[ir.Value]()
    for op in reversed(nested(kernel)):
        if isinstance(op, scf.YieldOp) and isinstance(branch := parent_of(op), scf.IfOp):
            used.update(own for own, result in zip(op.operands, branch.results, strict=True) if result in used)
        elif not _only_computes(op) or not used.isdisjoint(op.results):
            ops.append(op)
            used.update(op.operands)
    return ops[::-1]


def _only_computes(op: ir.OpView) -> bool:
    if isinstance(op, llvm.InlineAsmOp):
        return not op.has_side_effects
    return isinstance(op, llvm.LoadOp | llvm.BitcastOp) or op.operation.name.startswith("arith.")


def _accesses(op: ir.OpView) -> Iterator[tuple[ir.Value, str, int, int]]:
    """Each address, what is done there, with how many bytes, and by how many of the lanes."""
    if isinstance(op, llvm.LoadOp | llvm.StoreOp) and op.addr.type.address_space not in (Space.GLOBAL, Space.SHARED):
        return
    if isinstance(op, llvm.LoadOp):
        yield op.addr, "read", _bytes_of(op.result.type), WARP_THREADS
    elif isinstance(op, llvm.StoreOp):
        yield op.addr, "write", _bytes_of(op.value.type), WARP_THREADS
    elif copy := async_copy_of(op):
        target, size_bytes, source = copy
        yield source, "read", size_bytes, WARP_THREADS
        yield target, "write", size_bytes, WARP_THREADS
    elif isinstance(op, nvvm.StMatrixOp):
        yield op.ptr, "write", _MATRIX_ROW_BYTES, _MATRIX_ROWS * len(op.sources)
    elif isinstance(op, llvm.CallIntrinsicOp) and ".ldmatrix." in op.intrin.value:
        yield op.operands[0], "read", _MATRIX_ROW_BYTES, _MATRIX_ROWS * len(llvm.StructType(op.results[0].type).body)


def _bytes_of(type_: ir.Type) -> int:
    return type_.shape[0] * _bytes_of(type_.element_type) if isinstance(type_, ir.VectorType) else -(-type_.width // 8)


def _measured(
    op: ir.OpView, pointer: ir.Value, kind: str, size_bytes: int, addresses: _Lanes, active: Sequence[int]
) -> AccessReport:
    is_shared = pointer.type.address_space == Space.SHARED
    report = partial(
        AccessReport, str(place_of(op) or ""), _statement_of(op), "shared" if is_shared else "global", kind, size_bytes
    )
    if addresses is None or not active:
        return report(None)
    if not is_shared:
        starts = {addresses[lane] for lane in active}
        sectors = {start // _SECTOR_BYTES for start in starts}
        return report(len(sectors) / -(-len(starts) * size_bytes // _SECTOR_BYTES))
    # Shared memory serves the lanes in groups that ask for as many bytes as all the banks hold.
    words = max(1, size_bytes // BANK_BYTES)
    asked = {(lane * words // BANKS, addresses[lane] // BANK_BYTES + n) for lane in active for n in range(words)}
    return report(max(Counter((group, word % BANKS) for group, word in asked).values()))


class _Warp:
    def __init__(self, number: int, given: dict[ir.Value, int]):
        self._number = number
        self._known: dict[ir.Value, _Lanes] = {value: [own] * WARP_THREADS for value, own in given.items()}

    def reaching(self, op: ir.OpView) -> list[int]:
        tests = [(self[condition], holds) for condition, holds in branches_around(op)]
        return [n for n in range(WARP_THREADS) if all(own is None or bool(own[n] % 2) == holds for own, holds in tests)]

    def __getitem__(self, value: ir.Value) -> _Lanes:
        if value not in self._known:
            self._known[value] = None  # For a variable that is computed from itself.
            self._known[value] = self._compute(value)
        return self._known[value]

    def _compute(self, value: ir.Value) -> _Lanes:
        op = defining_op(value)
        if op is None:
            loop = value.owner.owner.opview
            return self[loop.lowerBound] if isinstance(loop, scf.ForOp) else None
        if isinstance(op, arith.ConstantOp):
            return [int(number)] * WARP_THREADS if isinstance(number := literal_of(value), int) else None
        if isinstance(op, nvvm.ThreadIdXOp):
            return list(range(self._number * WARP_THREADS, (self._number + 1) * WARP_THREADS))
        if isinstance(op, nvvm.ElectSyncOp):
            return [lane == 0 for lane in range(WARP_THREADS)]
        if isinstance(op, _FIRST):
            return [0] * WARP_THREADS
        if isinstance(op, nvvm.ShflOp):
            own = self[op.val]
            return own if own is not None and len(set(own)) == 1 else None
        if isinstance(op, llvm.LoadOp):
            return self._first_value(op.addr)
        if isinstance(op, llvm.GEPOp):
            [literal], step = op.rawConstantIndices, _bytes_of(op.elem_type.value)
            return self._fold(lambda base, index=literal: base + index * step, op)
        if isinstance(op, arith.CmpIOp):
            return self._fold(_TESTS[op.predicate.value], op)
        fold = _FOLDS.get(op.operation.name.partition(".")[2])
        return None if fold is None else self._fold(fold, op)

    def _first_value(self, variable: ir.Value) -> _Lanes:
        if not isinstance(defining_op(variable), llvm.AllocaOp):
            return None
        stores = [use.owner.opview for use in variable.uses if isinstance(use.owner.opview, llvm.StoreOp)]
        return self[stores[-1].value] if stores else None  # The oldest use is the last.

    def _fold(self, fold: Callable[..., int], op: ir.OpView) -> _Lanes:
        operands = [own for value in op.operands if (own := self[value]) is not None]
        return list(map(fold, *operands)) if len(operands) == len(op.operands) else None
