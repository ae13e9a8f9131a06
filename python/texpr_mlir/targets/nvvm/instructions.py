"""Single instructions. Sections of the PTX ISA have the instructions' names. All inline PTX is here."""

import re
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.base.architectures import MAX_BLOCKS, WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.pointers import Space, pointer_type
from texpr_mlir.targets.nvvm.signless import as_vector, constant, i32, integer, intrinsic, resize

_attribute = ir.Attribute.parse
_OPERAND_TYPES = {DType.F8E4M3: "e4m3", DType.F8E5M2: "e5m2", DType.I8: "s8", DType.F32: "tf32"}

# `nvvm.mbarrier.try_wait.parity` adds a time hint, which ptxas turns into a sleep.
_WAIT_FOR_PHASE = """{
.reg .pred done;
again:
mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;
@!done bra again;
}"""


def _register(type_: ir.Type) -> str:
    is_float = isinstance(type_, ir.FloatType)
    return ({32: "f", 64: "d"} if is_float else {1: "b", 16: "h", 32: "r", 64: "l"})[type_.width]


def inline(text: str, result: ir.Type | None, operands: Sequence[ir.Value], *, pure: bool = False) -> ir.Value | None:
    """`$0` is the result, if there is one. Unless it is `pure`, it may read and write any memory."""
    outputs = [] if result is None else [f"={_register(result)}"]
    constraints = [*outputs, *(_register(operand.type) for operand in operands), *["~{memory}"] * (not pure)]
    op = llvm.InlineAsmOp(result, operands, text, ",".join(constraints), has_side_effects=not pure)
    return None if result is None else op.result


def opaque(value: ir.Value) -> ir.Value:
    """The same scalar or vector, of which LLVM knows nothing."""
    type_ = value.type
    bits = type_.shape[0] * type_.element_type.width if isinstance(type_, ir.VectorType) else type_.width
    if bits > 32 and isinstance(type_, ir.VectorType):
        words = llvm.BitcastOp(ir.VectorType.get([bits // 32], integer(32)), value).result
        moved = as_vector([opaque(llvm.ExtractElementOp(words, i32(n)).result) for n in range(bits // 32)])
    else:
        word = resize(llvm.BitcastOp(integer(bits), value).result, max(bits, 16), signed=False)
        same = llvm.InlineAsmOp(word.type, [word], "", f"={_register(word.type)},0").result
        moved = resize(same, bits, signed=False)
    return llvm.BitcastOp(type_, moved).result


def masked_xor(word: ir.Value, mask: int, bits: ir.Value) -> ir.Value:
    """`word & mask ^ bits`, of which ptxas makes two instructions if it sees two constants. PTX ISA, "lop3"."""
    return inline(f"lop3.b32 $0, $1, {mask}, $2, 0x6a;", word.type, [word, bits], pure=True)


def clock(register: str = "clock64") -> ir.Value:
    """This multiprocessor's cycles or, from `globaltimer`, the device's nanoseconds."""
    return inline(f"mov.u64 $0, %{register};", integer(64), [])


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


AWAIT_EARLIER_KERNEL = "griddepcontrol.wait; griddepcontrol.launch_dependents;"


def await_earlier_kernel() -> None:
    """The next kernel may start only after the wait, so that no more than two overlap."""
    inline(AWAIT_EARLIER_KERNEL, None, [])


def cluster_barrier() -> None:
    """Releases and acquires, for every thread of the cluster."""
    nvvm.ClusterArriveOp()
    nvvm.ClusterWaitOp()


def cluster_arrive_relaxed() -> None:
    """It tells only that this block has started, and of the mbarriers that `mbarrier_init_fence` has followed."""
    nvvm.ClusterArriveRelaxedOp()


def cluster_wait() -> None:
    nvvm.ClusterWaitOp()


def store_async(address: ir.Value, words: Sequence[ir.Value], mbarrier: ir.Value) -> None:
    """To a block of the cluster, whose mbarrier counts the bytes."""
    address, mbarrier = (llvm.PtrToIntOp(integer(32), pointer).result for pointer in (address, mbarrier))
    vector, values = "", ", ".join(f"${number + 2}" for number in range(len(words)))
    if len(words) > 1:
        vector, values = f".v{len(words)}", f"{{{values}}}"
    opcode = f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{vector}.b{words[0].type.width}"
    inline(f"{opcode} [$0], {values}, [$1];", None, [address, mbarrier, *words])


def warp_barrier() -> None:
    nvvm.SyncWarpOp(i32(-1))


def proxy_fence(*, of_global_too: bool = False) -> None:
    if of_global_too:
        nvvm.FenceProxyOp(_attribute("#nvvm.proxy_kind<async>"))
    else:
        nvvm.FenceProxyOp(_attribute("#nvvm.proxy_kind<async.shared>"), space=_attribute("#nvvm.shared_space<cta>"))


def set_registers(count: int, *, increase: bool) -> None:
    nvvm.SetMaxRegisterOp(count, _attribute(f"#nvvm<action {'increase' if increase else 'decrease'}>"))


def mbarrier_init(address: ir.Value, arrivals: int) -> None:
    nvvm.MBarrierInitOp(address, i32(arrivals))


def mbarrier_init_fence() -> None:
    nvvm.FenceMbarrierInitOp()


def mbarrier_arrive(address: ir.Value, expected_bytes: Int | int = 0) -> None:
    if Int.of(expected_bytes).constant != 0:
        nvvm.MBarrierArriveExpectTxOp(None, address, Int.of(expected_bytes).as_bits(32))
    else:
        nvvm.MBarrierArriveOp(None, address)


def mbarrier_expect(address: ir.Value, size_bytes: int) -> None:
    nvvm.MBarrierExpectTxOp(address, i32(size_bytes))


def mbarrier_arrive_after_copies(address: ir.Value, *, counts: bool) -> None:
    """The phase also waits for this thread's `cp.async`s so far. If it `counts`, that is the thread's arrival."""
    nvvm.CpAsyncMBarrierArriveOp(address, noinc=counts)


def mbarrier_poll(address: ir.Value, parity: ir.Value) -> None:
    """The wait of GPUs before sm_90."""
    inline(
        _WAIT_FOR_PHASE.replace("try_wait", "test_wait"), None, [llvm.PtrToIntOp(integer(32), address).result, parity]
    )


def mbarrier_wait(address: ir.Value, parity: ir.Value, *, from_cluster: bool = False) -> None:
    """`from_cluster` is for what the threads of other blocks have stored."""
    operands = [llvm.PtrToIntOp(integer(32), address).result, parity]
    text = _WAIT_FOR_PHASE.replace(".parity", ".parity.acquire.cluster") if from_cluster else _WAIT_FOR_PHASE
    llvm.InlineAsmOp(None, operands, text, "r,r,~{memory}", has_side_effects=True)


def prefetch_map(tensor_map: ir.Value) -> None:
    inline("prefetch.tensormap [$0];", None, [llvm.PtrToIntOp(integer(64), tensor_map).result])


def tensor_load(
    target: ir.Value,
    tensor_map: ir.Value,
    coordinates: Sequence[ir.Value],
    mbarrier: ir.Value,
    taps: Sequence[ir.Value] = (),
    blocks: int = 1,
) -> None:
    """Coordinates go outermost first, and so do the taps, which make it an im2col load.

    With several `blocks`, the box lands in each of the cluster's, and counts at each one's mbarrier.
    """
    mask = constant(2**blocks - 1, integer(16)) if blocks > 1 else None
    in_cluster = llvm.AddrSpaceCastOp(pointer_type(Space.SHARED_CLUSTER), target).result
    mode = _attribute(f"#nvvm.tma_load_mode<{'im2col' if taps else 'tile'}>")
    nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(
        in_cluster, tensor_map, coordinates[::-1], mbarrier, taps[::-1], multicastMask=mask, mode=mode
    )


def tensor_store(source: ir.Value, tensor_map: ir.Value, coordinates: Sequence[ir.Value]) -> None:
    nvvm.CpAsyncBulkTensorSharedCTAToGlobalOp(tensor_map, source, coordinates[::-1])


def bulk_commit() -> None:
    nvvm.CpAsyncBulkCommitGroupOp()


def bulk_wait_for_reads(pending: int) -> None:
    nvvm.CpAsyncBulkWaitGroupOp(pending, read=True)


def copy_async(target: ir.Value, size_bytes: int, source: ir.Value, reads: ir.Value | None) -> None:
    """Unless it `reads`, it writes zeros, and `source` may be any address."""
    text = f"cp.async.{'cg' if size_bytes == 16 else 'ca'}.shared.global [$0], [$1], {size_bytes}"
    addresses = [llvm.PtrToIntOp(integer(32), target).result, llvm.PtrToIntOp(integer(64), source).result]
    if reads is None:
        inline(f"{text};", None, addresses)
    else:  # NVVM has only the form with a count of bytes, which takes two more instructions.
        inline(f"{text}, $2;", None, [*addresses, llvm.XOrOp(reads, constant(1, reads.type)).result])


def async_copy_of(op: ir.OpView) -> tuple[ir.Value, int, ir.Value] | None:
    """The target, the bytes and the source that `copy_async` made this op of."""
    found = isinstance(op, llvm.InlineAsmOp) and re.match(r"cp\.async\.c[ag]\..*?\], (\d+)", op.asm_string.value)
    return (op.operands[0].owner.arg, int(found[1]), op.operands[1].owner.arg) if found else None


def copies_commit() -> None:
    nvvm.CpAsyncCommitGroupOp()


def copies_wait(pending: int) -> None:
    nvvm.CpAsyncWaitGroupOp(pending)


def load_matrices(address: ir.Value, count: int, *, transposes: bool) -> list[ir.Value]:
    """Two or four words."""
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposes}.b16"
    return _fields(intrinsic(name, llvm.StructType.get_literal([integer(32)] * count), address))


def mma(
    sums: Sequence[ir.Value], left: Sequence[ir.Value], right: Sequence[ir.Value], dtypes: Sequence[DType]
) -> list[ir.Value]:
    """Add the product of four words and two, which hold 32 bytes of depth, to a thread's four sums of a 16x8 piece."""
    type_, total = llvm.StructType.get_literal([sums[0].type] * 4), "f32" if dtypes[0].is_float else "s32"
    types = ".".join([total, *(_OPERAND_TYPES.get(dtype, dtype) for dtype in dtypes), total])
    operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
    text = f"mma.sync.aligned.m16n8k{256 // dtypes[0].bits}.row.col.{types} {operands};"
    constraints = ",".join([*_outputs(type_), *"rrrrrr", *(output[1] for output in _outputs(type_))])
    return _fields(llvm.InlineAsmOp(type_, [*left, *right, *sums], text, constraints, has_side_effects=True).result)


def store_matrices(address: ir.Value, words: Sequence[ir.Value]) -> None:
    shape, element = (
        _attribute("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
        _attribute("#nvvm.ld_st_matrix_elt_type<b16>"),
    )
    nvvm.StMatrixOp(address, words, _attribute("#nvvm.mma_layout<row>"), shape, element)


def wgmma_fence() -> None:
    nvvm.WgmmaFenceAlignedOp()


def wgmma(
    sums: ir.Value | ir.Type,
    left: ir.Value | Sequence[ir.Value],
    right: ir.Value,
    dtypes: Sequence[DType],
    k_major: Sequence[bool],
) -> ir.Value:
    """Add a product to a struct of accumulators or, given only its type, to zeros.

    `right` is a descriptor, and `left` is one too or four words. NVVM's own op takes neither those nor a fresh sum.
    """
    type_ = sums if isinstance(sums, ir.Type) else sums.type
    held, count = [] if isinstance(sums, ir.Type) else _fields(sums), len(llvm.StructType(type_).body)
    words = [] if isinstance(left, ir.Value) else list(left)
    operands = [*held, *(words or [left]), right]
    *left_names, right_name = (f"${count + n}" for n in range(len(held), len(operands)))
    flags = [bool(held), *[True, True] * dtypes[0].is_float]  # Add to the sums, and negate neither operand.
    if dtypes[0].bits == 16:
        flags += [not is_k_major for is_k_major in k_major[bool(words) :]]
    text = "wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}, {}, {}, {};".format(
        2 * count,
        256 // dtypes[0].bits,
        "f32" if dtypes[0].is_float else "s32",
        *(_OPERAND_TYPES.get(dtype, dtype) for dtype in dtypes),
        ", ".join(f"${n}" for n in range(count)),
        f"{{{', '.join(left_names)}}}" if words else left_names[0],
        right_name,
        ", ".join(str(int(flag)) for flag in flags),
    )
    constraints = [*_outputs(type_), *map(str, range(len(held))), *(["r"] * len(words) or ["l"]), "l"]
    return llvm.InlineAsmOp(type_, operands, text, ",".join(constraints), has_side_effects=True).result


def wgmma_commit() -> None:
    nvvm.WgmmaGroupSyncAlignedOp()


def wgmma_wait(pending: int) -> None:
    nvvm.WgmmaWaitGroupSyncOp(pending)


def pinned(values: ir.Value) -> ir.Value:
    """The same struct of f32 or i32. LLVM cannot move what makes it below this point, or what uses it above."""
    fields = _fields(values)
    constraints = ",".join([*_outputs(values.type), *map(str, range(len(fields)))])
    return llvm.InlineAsmOp(values.type, fields, "", constraints, has_side_effects=True).result


def pinned_word(word: ir.Value) -> ir.Value:
    return llvm.InlineAsmOp(word.type, [word], "", "=r,0", has_side_effects=True).result


def _fields(struct: ir.Value) -> list[ir.Value]:
    return [llvm.ExtractValueOp(type_, struct, [n]).result for n, type_ in enumerate(llvm.StructType(struct.type).body)]


def _outputs(struct: ir.Type) -> list[str]:
    return ["=f" if isinstance(type_, ir.F32Type) else "=r" for type_ in llvm.StructType(struct).body]
