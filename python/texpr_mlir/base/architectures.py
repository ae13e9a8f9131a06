"""What each GPU has: its memories and its instructions. Only data, and no MLIR."""

from dataclasses import dataclass

from texpr_mlir.base.dtypes import DType

WARP_THREADS = 32
WARPGROUP_THREADS = 128
SCHEDULERS = 4  # Of a multiprocessor. Each has a share of the registers, and issues one instruction in a cycle.
F8_TERMS = 128  # How many the tensor cores may sum in their own precision, which is about 14 bits.
MAX_BLOCKS = 2**31 - 1  # CUDA C++ Programming Guide, "Technical Specifications per Compute Capability".
_RESERVED_BYTES = 1024  # Of shared memory, that the system takes for each block.


@dataclass(frozen=True)
class WarpgroupProduct:
    """PTX ISA, "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions"."""

    operand_types: tuple[DType, ...] = (DType.F16, DType.BF16)  # Each by the same, and in either orientation.
    # Each by any other of its family, with depth along the rows of both tiles. The last type is that of the sum.
    families: tuple[tuple[tuple[DType, ...], DType], ...] = (
        ((DType.F8E4M3, DType.F8E5M2), DType.F32),
        ((DType.I8, DType.U8), DType.I32),
        ((DType.F32,), DType.F32),  # As TF32.
    )
    rows: int = 64
    column_step: int = 8
    max_columns: int = 256
    depth_bytes: int = 32


@dataclass(frozen=True)
class WarpProduct:
    """PTX ISA, "Warp Level Matrix Multiply-Accumulate Instructions". An `f32` operand is read as TF32."""

    # Each type by any other of its family. The last type is that of the sum.
    families: tuple[tuple[tuple[DType, ...], DType], ...] = (
        ((DType.F16,), DType.F32),
        ((DType.BF16,), DType.F32),
        ((DType.F32,), DType.F32),
        ((DType.I8, DType.U8), DType.I32),
    )


@dataclass(frozen=True)
class CopyEngine:
    """CUDA Driver API, `cuTensorMapEncodeTiled`."""

    alignment_bytes: int = 16  # Of a tensor's base and strides, and of a box's start within a row.
    max_box_extent: int = 256
    max_rank: int = 5
    # Coordinates are signed 32-bit numbers. Half of that range is left for tiles that overhang.
    max_extent: int = 2**30
    # For im2col: the longest stride, and the bits of a corner or an offset, by the number of an image's axes.
    max_step: int = 8
    corner_bits: tuple[int, ...] = (16, 8, 5)


@dataclass(frozen=True)
class Architecture:
    name: str
    capability: int
    shared_bytes: int  # The most that one block may have.
    multiprocessors: int = 108  # Of the GPU for which products are planned.
    registers: int = 65536  # In a multiprocessor.
    thread_registers: int = 255
    ptx_feature: str = "+ptx84"
    stmatrix: bool = False
    waits_for_phases: bool = False  # PTX ISA, "mbarrier.try_wait".
    register_budgets: bool = False  # PTX ISA, "setmaxnreg".
    overlaps_launches: bool = False  # PTX ISA, "griddepcontrol".
    mma: WarpProduct = WarpProduct()
    wgmma: WarpgroupProduct | None = None
    tma: CopyEngine | None = None

    @property
    def converts_f8(self) -> bool:
        """PTX ISA, "cvt": its types `e4m3x2` and `e5m2x2`."""
        return self.capability >= 89

    @property
    def has_clusters(self) -> bool:
        """PTX ISA, "Cluster of Cooperative Thread Arrays"."""
        return self.capability >= 90

    def shared_bytes_among(self, blocks: int) -> int:
        """For each of some blocks on one multiprocessor."""
        return (self.shared_bytes + _RESERVED_BYTES) // blocks - _RESERVED_BYTES


_WITH_F8 = WarpProduct((*WarpProduct.families, ((DType.F8E4M3, DType.F8E5M2), DType.F32)))

ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        # An A100 has 163 KiB, but these cubins also run on sm_86 and sm_89, which have 99.
        Architecture("sm_80", 80, shared_bytes=101_376),
        Architecture("sm_86", 86, shared_bytes=101_376),
        Architecture("sm_89", 89, shared_bytes=101_376, mma=_WITH_F8),
        Architecture(
            "sm_90a",
            90,
            shared_bytes=232_448,
            multiprocessors=132,
            stmatrix=True,
            waits_for_phases=True,
            register_budgets=True,
            overlaps_launches=True,
            wgmma=WarpgroupProduct(),
            tma=CopyEngine(),
        ),
        Architecture(
            "sm_100",
            100,
            shared_bytes=232_448,
            ptx_feature="+ptx86",
            stmatrix=True,
            waits_for_phases=True,
            mma=_WITH_F8,
        ),
        Architecture(
            "sm_120",
            120,
            shared_bytes=101_376,
            ptx_feature="+ptx87",
            stmatrix=True,
            waits_for_phases=True,
            mma=_WITH_F8,
        ),
    )
}
DEFAULT_ARCHITECTURES = ("sm_80", "sm_90a")
