"""On `sm_90a`, each kernel of a call but the first starts while the one before it ends."""

import numpy as np
import pytest

import texpr_mlir as texpr
from texpr_mlir.sim import Simulator

SOURCE = """pub fn f(x: [40, 40], gain: [40], mut y: [40, 40]) {
    seq 2 |step| {
        t(i) +=! y(i, j) * x(i, j)
        y(i, j) = t(j) * gain(i) + 1
    }
}"""


@pytest.mark.parametrize(("arch", "overlapped"), [("sm_90a", 3), ("sm_80", 0)])
def test_launches_overlap_and_only_inputs_go_through_the_read_only_cache(arch, overlapped):
    program, (x, y) = texpr.compile(SOURCE, arch=arch), np.random.default_rng(0).random((2, 40, 40))
    given = {"x": x, "gain": x[0], "y": y}
    with Simulator(arch) as simulator:
        np.testing.assert_allclose(program.run(given, on=simulator)["y"], program.run(given, on="ref")["y"], rtol=1e-5)
        assert (simulator.stats["launches"], simulator.stats["overlapped_launches"]) == (4, overlapped)
        assert any(".nc." in opcode for opcode in simulator.stats["instructions"])


def test_a_needless_write_does_not_send_its_tensor_through_the_read_only_cache():
    source = "pub fn f(mut y: i32[N], mut z: i32[N]) { par N |i| { if z[i] > 0 { z[i] = y[i] }; y[i] &= y[i] } }"
    assert b"ld.global.nc" not in texpr.compile(source, arch="sm_90a").bundle.files["f.sm_90a.ptx"]
