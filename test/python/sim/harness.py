"""Runs a few lines of PTX on NumPy arrays, with no driver in between."""

import struct
from dataclasses import dataclass

import numpy as np
import pytest

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.gpu import Gpu
from texpr_mlir.sim.kernel import load_kernel
from texpr_mlir.sim.launch import Machine
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.machine.variables import allocate_variables
from texpr_mlir.sim.ptx.syntax import parse


@dataclass(frozen=True)
class Unwritten:
    """An argument that is allocated and never written."""

    count: int
    dtype: type = np.uint32


def kernel_text(body, buffers, *, header="", parameters="", arch="sm_90a", cluster=None):
    """A kernel `k`. Buffer `i` is at `%bufI`, and `%mineI` is word `%gid` of it. `%own` is word `%t` of `smem`."""
    pointers = ", ".join(f".param .u64 p{i}" for i in range(buffers))
    loads = "".join(f"ld.param.u64 %buf{i}, [p{i}]; mad.wide.u32 %mine{i}, %gid, 4, %buf{i};\n" for i in range(buffers))
    return f""".version 8.3
.target {arch}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
{header}
.visible .entry k({parameters}{pointers}) {f".explicitcluster .reqnctapercluster {cluster}" if cluster else ""}
{{
.reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<160>; .reg .b64 %d<16>, %buf<8>, %mine<8>;
.reg .b32 %t, %block, %gid, %smem, %own;
mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %gid, %ntid.x; mad.lo.u32 %gid, %block, %gid, %t;
mov.u32 %smem, smem; mad.lo.u32 %own, %t, 4, %smem;
{loads}{body}
ret;
}}
"""


def launch(ptx, arguments, *, blocks=1, threads=32, shared=0, maps=None, machine=None):
    """Returns the arrays as the kernel leaves them. `maps` makes the first parameters from their addresses."""
    machine = machine or Machine(Gpu())
    memory, module = machine.memory, parse(ptx, "k.ptx")
    arrays = [np.empty(each.count, each.dtype) if isinstance(each, Unwritten) else each for each in arguments]
    addresses = [memory.allocate(array.nbytes) for array in arrays]
    for address, argument in zip(addresses, arguments, strict=True):
        if not isinstance(argument, Unwritten):
            memory.write(address, argument.tobytes())
    parameters = (maps(*addresses) if maps else b"") + struct.pack(f"{len(addresses)}Q", *addresses)
    blocks, threads = ((each, 1, 1) if isinstance(each, int) else each for each in (blocks, threads))
    machine.run(load_kernel(module, "k"), Grid(blocks, threads, shared), parameters, allocate_variables(module, memory))
    return [
        np.frombuffer(memory.read(address, array.nbytes), array.dtype).reshape(array.shape)
        for address, array in zip(addresses, arrays, strict=True)
    ]


def run(body, *arguments, header="", parameters="", arch="sm_90a", cluster=None, **options):
    text = kernel_text(body, len(arguments), header=header, parameters=parameters, arch=arch, cluster=cluster)
    return launch(text, arguments, **options)


def fault_of(body, *arguments, **options):
    with pytest.raises(Fault) as caught:
        run(body, *arguments, **options)
    return str(caught.value)


def without(body, text, replacement=""):
    assert body.count(text) == 1
    return body.replace(text, replacement)
