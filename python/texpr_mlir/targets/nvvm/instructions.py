"""Single instructions. Sections of the PTX ISA have the instructions' names. All inline PTX is here."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dtypes import DType
from texpr_mlir.targets.architectures import MAX_BLOCKS, WARP_THREADS
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.pointers import Space, pointer_type
from texpr_mlir.targets.nvvm.signless import i32, integer

_attribute = ir.Attribute.parse

# `nvvm.mbarrier.try_wait.parity` adds a time hint, which ptxas turns into a sleep.
_WAIT_FOR_PHASE = """{
.reg .pred done;
again:
mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;
@!done bra again;
}"""


def thread_index(threads: int) -> Int:
    return Int(nvvm.ThreadIdXOp(integer(32)).result, Interval(0, threads - 1))


def block_index(blocks: int) -> Int:
    return Int.holding(nvvm.BlockIdXOp(integer(32)).result, Interval(0, max(blocks, 1) - 1))


def block_count() -> Int:
    return Int(nvvm.GridDimXOp(integer(32)).result, Interval(1, MAX_BLOCKS))


def uniform(index: Int) -> Int:
    """A value that a warp's lanes share already. The shuffle tells ptxas so."""
    if index.constant is not None:
        return index
    kind = _attribute("#nvvm<shfl_kind idx>")
    shuffled = nvvm.ShflOp(integer(32), i32(-1), index.as_bits(32), i32(0), i32(WARP_THREADS - 1), kind)
    return Int(shuffled.result, index.interval)


def elect() -> ir.Value:
    """True in one lane of the warp, the same one every time."""
    return nvvm.ElectSyncOp(integer(1)).result


def barrier(number: Int | None = None, threads: int | None = None) -> None:
    if number is None or threads is None:
        nvvm.BarrierOp(None)
    else:
        nvvm.BarrierOp(None, barrierId=number.as_bits(32), numberOfThreads=i32(threads))


def cluster_rank(blocks: int) -> Int:
    """Which block of its cluster this is."""
    return Int.holding(nvvm.ClusterId(integer(32)).result, Interval(0, blocks - 1))


def cluster_barrier() -> None:
    """Releases and acquires, for every thread of the cluster."""
    nvvm.ClusterArriveOp()
    nvvm.ClusterWaitOp()


def warp_barrier() -> None:
    nvvm.SyncWarpOp(i32(-1))


def proxy_fence() -> None:
    nvvm.FenceProxyOp(_attribute("#nvvm.proxy_kind<async.shared>"), space=_attribute("#nvvm.shared_space<cta>"))


def set_registers(count: int, *, increase: bool) -> None:
    nvvm.SetMaxRegisterOp(count, _attribute(f"#nvvm<action {'increase' if increase else 'decrease'}>"))


def mbarrier_init(address: ir.Value, arrivals: int) -> None:
    nvvm.MBarrierInitOp(address, i32(arrivals))


def mbarrier_init_fence() -> None:
    nvvm.FenceMbarrierInitOp()


def mbarrier_arrive(address: ir.Value, expected_bytes: int = 0) -> None:
    if expected_bytes:
        nvvm.MBarrierArriveExpectTxOp(None, address, i32(expected_bytes))
    else:
        nvvm.MBarrierArriveOp(None, address)


def mbarrier_wait(address: ir.Value, parity: ir.Value) -> None:
    operands = [llvm.PtrToIntOp(integer(32), address).result, parity]
    llvm.InlineAsmOp(None, operands, _WAIT_FOR_PHASE, "r,r,~{memory}", has_side_effects=True)


def tensor_load(target: ir.Value, tensor_map: ir.Value, coordinates: Sequence[ir.Value], mbarrier: ir.Value) -> None:
    """Coordinates go outermost first."""
    in_cluster = llvm.AddrSpaceCastOp(pointer_type(Space.SHARED_CLUSTER), target).result
    nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(in_cluster, tensor_map, coordinates[::-1], mbarrier, [])


def tensor_store(source: ir.Value, tensor_map: ir.Value, coordinates: Sequence[ir.Value]) -> None:
    nvvm.CpAsyncBulkTensorSharedCTAToGlobalOp(tensor_map, source, coordinates[::-1])


def bulk_commit() -> None:
    nvvm.CpAsyncBulkCommitGroupOp()


def bulk_wait_for_reads(pending: int) -> None:
    nvvm.CpAsyncBulkWaitGroupOp(pending, read=True)


def store_matrices(address: ir.Value, words: Sequence[ir.Value]) -> None:
    shape, element = (
        _attribute("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
        _attribute("#nvvm.ld_st_matrix_elt_type<b16>"),
    )
    nvvm.StMatrixOp(address, words, _attribute("#nvvm.mma_layout<row>"), shape, element)


def wgmma_fence() -> None:
    nvvm.WgmmaFenceAlignedOp()


def wgmma(
    sums: ir.Value, descriptors: Sequence[ir.Value], shape: Sequence[int], dtype: DType, k_major: Sequence[bool]
) -> ir.Value:
    """Add the product of two shared tiles to a struct of accumulators."""
    operand, one = _attribute(f"#nvvm.wgmma_type<{dtype}>"), _attribute("#nvvm.wgmma_scale_in<one>")
    layouts = ["row" if k_major[0] else "col", "col" if k_major[1] else "row"]
    return nvvm.WgmmaMmaAsyncOp(
        sums.type,
        sums,
        *descriptors,
        _attribute("#nvvm.shape<m = {}, n = {}, k = {}>".format(*shape)),
        operand,
        operand,
        _attribute("#nvvm.wgmma_type<f32>"),
        _attribute("#nvvm.wgmma_scale_out<one>"),
        one,
        one,
        *(_attribute(f"#nvvm.mma_layout<{layout}>") for layout in layouts),
    ).result


def wgmma_commit() -> None:
    nvvm.WgmmaGroupSyncAlignedOp()


def wgmma_wait(pending: int) -> None:
    nvvm.WgmmaWaitGroupSyncOp(pending)


def opaque(value: ir.Value) -> ir.Value:
    """The same i32 or i64, of which LLVM knows nothing."""
    return llvm.InlineAsmOp(value.type, [value], "", "=r,0" if value.type.width == 32 else "=l,0").result


def pinned(sums: ir.Value) -> ir.Value:
    """The same struct of f32. LLVM cannot move what makes it below this point, or what uses it above."""
    fields = [llvm.ExtractValueOp(type_, sums, [n]).result for n, type_ in enumerate(llvm.StructType(sums.type).body)]
    constraints = ",".join([*["=f"] * len(fields), *map(str, range(len(fields)))])
    return llvm.InlineAsmOp(sums.type, fields, "", constraints, has_side_effects=True).result
