"""Time a program on a GPU, as replays of a graph, each after a flush of the L2 cache."""

from contextlib import ExitStack
from typing import Any

from texpr_mlir.runtime.gpu import Gpu, bindings, drive
from texpr_mlir.runtime.program import Program
from texpr_mlir.runtime.staging import staged
from texpr_mlir.runtime.values import Arrays

_WARM_UPS = 3
_FLUSH_FACTOR = 8  # Several times the cache, and long enough that the replay is queued before the flush ends.


def time_program(gpu: Gpu, program: Program, arrays: Arrays, repeats: int) -> list[float]:
    """The time of each replay, in microseconds."""
    program.signature.refuse_allocating("be timed as a graph")
    library, driver = program.library, bindings()
    with staged(gpu, library, program.signature, arrays) as call, ExitStack() as held:

        def own(handle: Any, destroy: Any) -> Any:
            held.callback(destroy, handle)
            return handle

        flush_bytes = _FLUSH_FACTOR * gpu.attribute("L2_CACHE_SIZE")
        flush = own(gpu.allocate(flush_bytes), gpu.free)
        stream = own(drive("cuStreamCreate", 0), driver.cuStreamDestroy)
        start, end = (own(drive("cuEventCreate", 0), driver.cuEventDestroy) for _ in range(2))

        arguments = (call.shapes, call.inputs, call.outputs, call.workspace, int(stream))
        library.launch(*arguments)  # Whatever it refuses, it refuses here and not in the midst of a capture.
        library.fault(int(stream))
        drive("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        library.launch(*arguments)
        graph = own(drive("cuStreamEndCapture", stream), driver.cuGraphDestroy)
        replay = own(drive("cuGraphInstantiate", graph, 0), driver.cuGraphExecDestroy)

        times_us = []
        for _ in range(_WARM_UPS + repeats):
            drive("cuMemsetD8Async", flush, 0, flush_bytes, stream)
            drive("cuEventRecord", start, stream)
            drive("cuGraphLaunch", replay, stream)
            drive("cuEventRecord", end, stream)
            drive("cuEventSynchronize", end)
            times_us.append(1000 * drive("cuEventElapsedTime", start, end))
        return times_us[_WARM_UPS:]
