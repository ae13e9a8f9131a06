"""A driver that does nothing, on which a stub can be called in this process."""

import ctypes
import subprocess
from pathlib import Path

APART_BYTES = 2**36  # Between the tensors, whose addresses nothing reads.
_REMEMBERED = 256  # As in idle_driver.c.


def load_driver(folder: Path) -> ctypes.CDLL:
    """A stub then finds this one, because it has the driver's name."""
    source, library = Path(__file__).with_name("idle_driver.c"), folder / "libcuda.so.1"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", source, "-o", library], check=True)
    driver = ctypes.CDLL(str(library))
    driver.seconds_for.restype = ctypes.c_double
    return driver


def kernels_launched(driver: ctypes.CDLL) -> frozenset[str]:
    """Since it was last asked."""
    launches, names = (
        ctypes.c_int64.in_dll(driver, "launches"),
        (ctypes.c_char_p * _REMEMBERED).in_dll(driver, "launched"),
    )
    kernels, launches.value = frozenset(name.decode() for name in names[: launches.value]), 0
    return kernels
