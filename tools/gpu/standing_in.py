"""Rehearse the code that checks and times a row, with PyTorch on the CPU and our kernels on the simulator.

Times mean nothing here. A peer that only a GPU has is given tensors with no data, which checks its arguments.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import memmove, string_at
from functools import partial
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.library import Library
from tools.gpu import measuring

_LAUNCH, _PEERS_OF, _ADDRESS = Library.launch, measuring.peers_of, torch.Tensor.data_ptr


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """In a process on the stand-in driver."""
    lengths: dict[int, int] = {}

    def address(tensor: Any) -> int:
        lengths[_ADDRESS(tensor)] = tensor.nbytes
        return _ADDRESS(tensor)

    def launch(
        library: Library, shapes: Any, inputs: Sequence[Any], outputs: Sequence[int], workspace: int, _: int
    ) -> None:
        with Gpu() as gpu:
            copies = {x: gpu.allocate(lengths[x]) for x in (*inputs, *outputs, workspace) if x and isinstance(x, int)}
            for host in copies.keys() & {*inputs}:
                gpu.write(copies[host], string_at(host, lengths[host]))
            *given, [space] = ([copies.get(x, x) for x in own] for own in (inputs, outputs, [workspace]))
            _LAUNCH(library, shapes, *given, space)
            for host, copy in copies.items():
                memmove(host, gpu.read(copy, lengths[host] * (host in outputs)), lengths[host] * (host in outputs))
                gpu.free(copy)

    def peers_of(row: Any) -> Iterator[tuple[str, Callable[..., Any]]]:
        return ((label, partial(_tried, peer)) for label, peer in _PEERS_OF(row))

    event = MagicMock(**{"return_value.elapsed_time.return_value": 1})
    changes = {"DEVICE": "cpu", "FLUSH_BYTES": 1, "_WARM_UPS": 0, "_REPEATS": 1, "peers_of": peers_of}
    with ExitStack() as stack:
        for own in (
            patch.multiple(measuring, captured=lambda call: call, _stream=int, **changes),
            patch.multiple(
                torch.cuda, Event=event, Stream=MagicMock(), set_stream=id, synchronize=int, empty_cache=int
            ),
            patch.object(torch, "compile", partial(torch.compile, backend="eager")),
            patch.object(torch.Tensor, "data_ptr", address),
            patch.object(Library, "launch", launch),
        ):
            stack.enter_context(own)
        yield


def _tried(peer: Callable[..., Any], *inputs: Any) -> Any:
    try:
        return peer(*inputs)
    except RuntimeError:
        return peer(*(torch.empty_like(x, device="meta") if torch.is_tensor(x) else x for x in inputs))
