"""The GPUs that can be simulated. The limits are an A100's and an H100's."""

from dataclasses import dataclass

WARP_THREADS = 32
MOST_BLOCK_THREADS = 1024
LARGEST_BLOCK = (1024, 1024, 64)
LARGEST_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024  # What a block may use without opting in.

_CAPABILITIES = {"sm_80": (8, 0), "sm_90a": (9, 0)}
_MOST_SHARED_BYTES = {"sm_80": 166_912, "sm_90a": 232_448}


@dataclass(frozen=True)
class Gpu:
    """A machine with `devices` GPUs of one kind. `driver_version` is as `cuDriverGetVersion` gives it."""

    arch: str = "sm_90a"
    multiprocessors: int = 4
    devices: int = 1
    driver_version: int = 13000

    def __post_init__(self) -> None:
        if self.arch not in _CAPABILITIES:
            raise ValueError(f"cannot simulate `{self.arch}`; the choices are {', '.join(_CAPABILITIES)}")
        if self.multiprocessors < 1:
            raise ValueError(f"a GPU needs a multiprocessor, and this one has {self.multiprocessors}")
        if self.devices < 0:
            raise ValueError(f"a machine cannot have {self.devices} GPUs")

    @property
    def capability(self) -> tuple[int, int]:
        return _CAPABILITIES[self.arch]

    @property
    def most_shared_bytes(self) -> int:
        return _MOST_SHARED_BYTES[self.arch]

    def runs(self, target: str) -> bool:
        """Whether a cubin built for `target` loads here.

        >>> Gpu("sm_90a").runs("sm_90"), Gpu("sm_90a").runs("sm_80")
        (True, False)
        """
        return target in (self.arch, self.arch.removesuffix("a"))
