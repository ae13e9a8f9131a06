"""`@differentiable` entry points as operators of PyTorch. With no GPU, they run on the simulator."""

import subprocess
import sys
from pathlib import Path

import pytest

import texpr_mlir as texpr

torch = pytest.importorskip("torch")

SOURCE = """@differentiable(x, w)
pub fn gated(x: f64[N], w: f64[N], shift: f64[1], scale: f64): (y: f64[N], size: f64[], best: i32[]) {
    squares() +=! x(i) * x(i)
    size = sqrt(squares)
    y(i) = tanh(x(i) / size * scale + shift(0)) * w(i)
    best() argmax=! y(i)
}"""


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    texpr.compile(SOURCE, arch="sm_80").save(folder)
    return texpr.load(folder).as_torch_op()


def plain(x, w, shift, scale):
    return torch.tanh(x / x.norm() * scale + shift) * w, x.norm()


def leaves(count):
    torch.manual_seed(count)
    return [torch.randn(count, dtype=torch.float64, requires_grad=True) for _ in range(2)]


SHIFT = torch.tensor([0.25], dtype=torch.float64)


def test_it_passes_gradcheck(gated):
    assert torch.autograd.gradcheck(lambda x, w: gated(x, w, SHIFT, 1.5)[0], leaves(2), fast_mode=True)


def test_torch_compile_takes_it_with_symbolic_sizes(gated):
    def loss(op, x, w):
        y, size, *_ = op(x * 2, w, SHIFT, 0.5)
        return y.sum() * size

    inputs = leaves(5)
    compiled = torch.compile(lambda x, w: loss(gated, x, w), backend="aot_eager", fullgraph=True, dynamic=True)
    found = torch.autograd.grad(compiled(*inputs), inputs)
    torch.testing.assert_close(found, torch.autograd.grad(loss(plain, *inputs), inputs))


def test_it_saves_only_what_the_way_back_reads_and_nothing_for_inference(gated):
    saved, (x, w) = [], leaves(5)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(tuple(t.shape)) or t, lambda t: t):
        with torch.no_grad():
            gated(x, w, SHIFT, 1)
        assert not saved
        y = gated(x, w, SHIFT.clone().requires_grad_(), 1)[0]
    assert sorted(saved) == [(), (), (1,), (5,), (5,)]
    with pytest.raises(texpr.LaunchError, match="no gradient for `shift`"):
        y.sum().backward()


def test_an_operator_with_no_gradient_runs_on_parameters():
    twice = texpr.compile("pub fn twice(x: [N]): [N] { return 2 * x }", arch="sm_80").as_torch_op()
    y = torch.compile(lambda x: twice(x).relu(), backend="aot_eager", fullgraph=True)(torch.nn.Parameter(torch.ones(2)))
    assert y.tolist() == [2, 2]
    with pytest.raises(texpr.LaunchError, match="mark it `@differentiable`"):
        y.sum().backward()


def test_the_command_prints_the_derived_statements(tmp_path):
    (tmp_path / "f.texpr").write_text(SOURCE)
    command = [Path(sys.executable).with_name("texpr"), "eject", tmp_path / "f.texpr", "--gradients"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "pub fn gated_backward(" in printed and "d_w(i) = d_y(i) * tanh(" in printed
