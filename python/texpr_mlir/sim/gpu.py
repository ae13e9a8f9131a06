"""The GPUs that can be simulated. Their limits are from the CUDA Programming Guide, "Compute Capabilities"."""

from dataclasses import dataclass

WARP_THREADS = 32
MOST_BLOCK_THREADS = 1024
MULTIPROCESSOR_REGISTERS = 65536
MOST_CLUSTER_BLOCKS = 8  # Without opting in to a size that is not portable.
LARGEST_BLOCK = (1024, 1024, 64)
LARGEST_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024  # What a block may use without opting in.

# The shared memory of a block, and the threads of a multiprocessor.
_LIMITS = {
    "sm_80": (166_912, 2048),
    "sm_86": (101_376, 1536),
    "sm_89": (101_376, 1536),
    "sm_90a": (232_448, 2048),
    "sm_100": (232_448, 2048),
    "sm_120": (101_376, 1536),
}


def capability_of(target: str) -> tuple[int, int]:
    return divmod(int(target.removeprefix("sm_").rstrip("af")), 10)


@dataclass(frozen=True)
class Gpu:
    """A machine with `devices` GPUs of one kind. `driver_version` is as `cuDriverGetVersion` gives it."""

    arch: str = "sm_90a"
    multiprocessors: int = 4
    devices: int = 1
    driver_version: int = 13000

    def __post_init__(self) -> None:
        if self.arch not in _LIMITS:
            raise ValueError(f"cannot simulate `{self.arch}`; the choices are {', '.join(_LIMITS)}")
        if self.multiprocessors < 1:
            raise ValueError(f"a GPU needs a multiprocessor, and this one has {self.multiprocessors}")
        if self.devices < 0:
            raise ValueError(f"a machine cannot have {self.devices} GPUs")

    @property
    def capability(self) -> tuple[int, int]:
        return capability_of(self.arch)

    @property
    def most_shared_bytes(self) -> int:
        return _LIMITS[self.arch][0]

    @property
    def multiprocessor_threads(self) -> int:
        return _LIMITS[self.arch][1]

    def runs(self, target: str) -> bool:
        """Whether a cubin built for `target` loads here.

        >>> Gpu("sm_90a").runs("sm_90"), Gpu("sm_90a").runs("sm_80"), Gpu("sm_89").runs("sm_86")
        (True, False, True)
        """
        (major, minor), (own_major, own_minor) = capability_of(target), self.capability
        return major == own_major and (minor == own_minor if target.endswith("a") else minor <= own_minor)
