"""Small models, imported and compared with PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest

import texpr_mlir as texpr
from cli.test_cli_manual import blocks, follow_transcripts
from texpr_mlir.base.dtypes import DType
from texpr_mlir.cli.main import main

torch = pytest.importorskip("torch")

from tools.bench.networks import Bert, ResNet  # noqa: E402
from tools.models.running import checked, launches, on_reference  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim, export  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from texpr_mlir.frontend.models.importing import as_array, import_program, load_program  # noqa: E402


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if isinstance(part, torch.Tensor) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_close(got, expected, tolerance=1e-4):
    for own, theirs in zip(got, torch.utils._pytree.tree_leaves(expected), strict=True):
        assert own.shape == theirs.shape
        np.testing.assert_allclose(own.astype(np.float64), theirs.double(), rtol=tolerance, atol=tolerance)


def agree(model, *inputs, dynamic=None, others=(), dtype=DType.F32, tolerance=1e-4):
    imported = import_program(export(model.eval(), inputs, dynamic_shapes=dynamic), "model", dtype)
    for given in (inputs, *others):
        assert_close(on_reference(imported, map(as_array, given)), model(*given), tolerance)
    return imported


def test_a_transformer_is_one_function_in_a_loop_and_runs_at_a_batch_of_one():
    model, ids = Bert(layers=3, width=320, heads=5, words=50), torch.randint(50, (2, 6))
    mask, sizes = torch.tensor([[1] * 6, [1, 1, 0, 1, 0, 0]]), {0: Dim("batch"), 1: Dim("tokens", max=512)}
    others = [(ids[:1, :1], mask[:1, :1]), (ids, mask * 0)]
    imported = agree(model, ids, mask, dynamic=[sizes, sizes], others=others, dtype=DType.BF16, tolerance=0.06)
    assert re.findall(r"^fn (\w+)|(seq \d+)|(require .*)", imported.source, re.MULTILINE) == [
        ("bert_layer", "", ""),
        ("", "", "require S <= 512"),
        ("", "seq 3", ""),
    ]
    joined = imported.weights["layers_query_key_value_weight"]
    assert (joined.shape, joined.dtype) == ((3, 960, 320), torch.bfloat16)
    assert imported.weights["layers_attention_norm_weight"].dtype is torch.float32
    assert launches(checked(imported), {"B": 64, "S": 128}) == 2 + 3 * 7


def test_a_deep_product_of_few_rows_takes_one_launch():
    model, x = nn.Linear(3072, 768), torch.randn(128, 3072)
    compilation = checked(import_program(export(model, (x,)), "model", DType.BF16))
    assert launches(compilation, {}) == 1 and "Split = 8;" in compilation.eject_source(["sm_90a"])


def test_a_residual_network_folds_its_norms_and_takes_a_launch_for_each_convolution():
    model = ResNet(depths=(1, 3), width=16, classes=5)
    imported = agree(model, torch.randn(2, 3, 18, 18), dtype=DType.BF16, tolerance=0.03)
    assert not any("norm" in name for name in imported.weights)
    assert imported.weights["layer2_conv2_weight"].shape == (2, 32, 3, 3, 32)
    convolutions = sum(isinstance(module, nn.Conv2d) for module in model.modules())
    assert launches(checked(imported), {}) <= convolutions + 4  # The first transposition, two poolings and the head.


def test_views_are_subscripts_and_sizes_may_be_derived():
    def forward(own, x, y):
        image = own.conv(x).relu()
        turned = y.reshape(-1, 2, 3).transpose(0, 2)[1:, :, ::2].flip(2)
        return own.head(F.adaptive_avg_pool2d(image, 1).flatten(1)), turned.sum(1) * x.shape[0], image[..., -1]

    model, rows = Function(forward, conv=nn.Conv2d(2, 4, 3, groups=2), head=nn.Linear(4, 3)), Dim("rows", min=3)
    sizes = [({0: Dim.AUTO, 3: Dim.AUTO}, {0: 2 * rows})]
    others = [(torch.randn(1, 2, 5, 9), torch.randn(14, 3))]
    imported = agree(model, torch.randn(2, 2, 5, 6), torch.randn(8, 3), dynamic=sizes, others=others)
    assert len(re.findall(r"inputs_1\(", imported.source)) == 1
    with pytest.raises(texpr.LaunchError, match="% 2 == 0"):
        on_reference(imported, [np.zeros((1, 2, 5, 9), np.float32), np.zeros((7, 3), np.float32)])


def test_the_branches_that_the_export_took_become_conditions():
    def forward(_, x, more):
        return x + more["y"].sum() if x.shape[1] % 2 == 0 and x.shape[0] < more["y"].shape[0] else x

    sizes = [({0: Dim.AUTO, 1: Dim.AUTO}, {"y": {0: Dim.AUTO}})]
    program = export(Function(forward), (torch.randn(3, 4), {"y": torch.randn(5)}), dynamic_shapes=sizes)
    assert {"S % 2 == 0", "B < N"} <= set(re.findall("require (.*)", import_program(program, "model").source))


def test_only_the_guards_of_tracing_are_dropped():
    def forward(own, ids):
        return own.bag(ids) * 2 if ids.shape[1] % 3 != 1 else own.bag(ids)

    model, sizes = Function(forward, bag=nn.EmbeddingBag(9, 4)), [({0: Dim.AUTO, 1: Dim.AUTO},)]
    imported = agree(model, torch.randint(9, (2, 5)), dynamic=sizes, others=[(torch.randint(9, (1, 3)),)])
    assert re.findall("require (.*)", imported.source) == ["S % 3 != 1"]


def test_a_file_may_have_derived_dimensions_and_a_weight_one_axis(tmp_path):
    model = Function(lambda own, x: F.linear(x.unflatten(0, (-1, 2)), own.w) * 3, w=torch.randn(1))
    torch.export.save(export(model, (torch.randn(6, 1),), dynamic_shapes=[({0: 2 * Dim("n")},)]), tmp_path / "m.pt2")
    imported, x = import_program(load_program(tmp_path / "m.pt2"), "model"), torch.randn(10, 1)
    assert_close(on_reference(imported, [x.numpy()]), model(x))


def test_pytorchs_own_encoder_layer_gathers_no_rows_at_a_dynamic_batch():
    model, x = nn.TransformerEncoderLayer(128, 2, 64, batch_first=True), torch.randn(2, 5, 128)
    imported = agree(model, x, dynamic=[{0: Dim("batch")}], others=[(x[:1],)])
    assert "% B" not in imported.source


def test_padding_goes_into_a_convolution_and_joined_layers_take_any_view():
    def forward(own, x):
        image = own.depthwise(F.pad(own.stem(F.pad(x, (0, 1, 2, 0))), (1, 0, 0, 1)))
        windows = image.unflatten(2, (2, 2)).permute(0, 2, 3, 4, 1).flatten(0, 1)
        return own.a(windows) * own.b(windows).sum(-1, keepdim=True), own.c(windows)

    layers = {"stem": nn.Conv2d(3, 4, (3, 4), 2), "depthwise": nn.Conv2d(4, 4, 2, groups=4)}
    layers |= {name: nn.Linear(4, n, bias=n > 2) for name, n in zip("abc", (2, 3, 5), strict=True)}
    imported = agree(Function(forward, **layers), torch.randn(2, 3, 8, 9), dtype=DType.F16, tolerance=5e-3)
    shapes = {name: tuple(x.shape) for name, x in imported.weights.items() if name.endswith("weight")}
    assert shapes == {"stem_weight": (4, 2, 2, 16), "depthwise_weight": (1, 2, 2, 4), "a_b_c_weight": (10, 4)}


def test_operators_of_every_family():
    def forward(_, x, ids):
        image, rows = x.reshape(1, 2, 3, 4), x.reshape(4, 6)
        return (
            *F.max_pool2d(image, 2, 1, 1, return_indices=True),
            F.avg_pool2d(image, 2, 2, 1, ceil_mode=True, count_include_pad=False),
            F.conv_transpose2d(image, x[:16].reshape(2, 2, 2, 2), stride=2, padding=1),
            F.interpolate(F.pad(image, (1, 2, 0, 1), "reflect"), scale_factor=2, mode="bilinear"),
            F.group_norm(image, 2).cumsum(2).log_softmax(1),
            *rows.topk(2, 0),
            rows.scatter_reduce(0, ids.abs().expand(6, 3).T, rows, "amax", include_self=False),
            rows[ids, 1:] // 0.3 + torch.cat([F.elu(rows[:3, :2]), rows[1:, 3:].asinh()], 1),
            (ids.to(torch.int8) * 100 // 7, ids**3, rows.var(0), x[x > 0]),
            F.scaled_dot_product_attention(image, image[:, :1], image[:, 1:], is_causal=True, enable_gqa=True),
        )

    agree(Function(forward), torch.randn(24), torch.tensor([3, -1, 0]))


def test_operands_take_the_type_that_pytorch_gives_them():
    def forward(_, half, byte, count, mask):
        floats = half == 0.1, half.clamp(max=0.3) == 0.3, half % 0.1, (half * 100).isinf(), torch.full_like(half, 2049)
        integers = (
            byte > -1,
            byte // count,
            half.float() * (count.item() * 10**5),
            torch.sym_int(count.item() * 0.5) + half,
        )
        return *floats, *integers, (mask ^ (byte > 3)).view(torch.uint8), torch.arange(0, 4, 1.5, dtype=torch.int32)

    half, byte = torch.tensor([0.1, 1, 1000]).half(), torch.tensor([0, 3, 200], dtype=torch.uint8)
    agree(Function(forward), half, byte, torch.tensor(-30001, dtype=torch.int32), byte > 0, tolerance=3e-4)


def test_a_block_may_take_a_weight_where_another_takes_an_activation():
    def block(_, a, b):
        return (a - 2 * b).softmax(-1).cumsum(-1)

    def forward(own, x):
        return own.second(own.first(own.latent, x), x)

    agree(Function(forward, latent=torch.randn(2, 3), first=Function(block), second=Function(block)), torch.randn(2, 3))


def test_only_what_keeps_its_value_is_folded_or_done_in_place():
    def forward(own, x, places):
        joined = [F.linear(x, own.w * n, own.w[0, :1]) for n in (1, 2, 3)]
        scaled = F.linear(x, own.w) * 0.1, F.linear(-x, own.w) * torch.inf, F.linear(places, own.w.long()) * 0.5
        x.copy_(x.scatter_reduce(0, places, x, "sum", include_self=False))
        return *joined, *scaled, x.index_put((x > 0,), x[x > 0] * 2), x.scatter(0, places[:1].expand(3), 1.0)

    model, x = Function(forward, w=torch.randn(2, 3).double() * 9), torch.randn(3).double()
    imported, places = (
        import_program(export(model, (x.clone(), torch.tensor([1, 1, 0]))), "model"),
        torch.tensor([2, 0, 0]),
    )
    assert_close(on_reference(imported, [x.numpy().copy(), places.numpy()]), model(x, places), 1e-12)


@pytest.mark.parametrize(
    ("function", "conditions"),
    [
        (lambda _, x: x * torch.arange(x.shape[0])[:2].shape[0], ["B >= 2"]),
        (lambda _, x: x[1:].squeeze(1).sum() + x.squeeze(), ["B >= 1", "B != 1"]),
        (lambda _, x: F.interpolate(x[None], x.shape[0], mode="linear", align_corners=True), ["B != 1"]),
        (lambda _, x: x[0:, :2].squeeze(1) + torch.ones(9, 2)[: x.shape[0]], []),
    ],
    ids=["slice", "squeeze", "interpolation", "none"],
)
def test_a_small_size_is_refused_where_the_graph_would_differ(function, conditions):
    source = agree(Function(function), torch.randn(6, 3), dynamic=[({0: Dim.AUTO},)]).source
    assert re.findall(r"require (B [>!]= [12])$", source, re.MULTILINE) == conditions


def test_signs_of_zero_places_of_nans_shifts_and_masks():
    def forward(own, x, n):
        places = F.max_pool1d(x, 3, 2, 1, return_indices=True)[1]
        return 1 / (n * own.zeros), places, n >> 1, 3 << n, x.masked_select(x > 0)

    x = torch.tensor([[torch.nan, torch.nan, 1, torch.nan, 2, 2]])
    agree(Function(forward, zeros=torch.tensor([0.0, -0.0])), x, torch.tensor([5, 2]))


def test_a_scatter_of_dynamic_extent_may_collide():
    def forward(_, x):
        places, y = torch.arange(x.shape[0]), torch.zeros(3)
        return y.scatter(0, torch.ones_like(places), x), y.scatter(0, places // 2, 1.0)

    agree(Function(forward), torch.randn(5), dynamic=[({0: Dim.AUTO},)], others=[(torch.randn(0),)])


def test_names_that_differ_in_case_stay_apart():
    class Model(nn.Module):
        def forward(self, k, K):
            return k.sum() + torch.arange(2 * K.shape[0], 0, -2) if K.shape[0] % 2 == 0 else k

    sizes = [{0: Dim.AUTO}] * 2
    imported = agree(Model(), torch.randn(3), torch.randn(4), dynamic=sizes, others=[(torch.randn(5), torch.randn(6))])
    assert [parameter.name for parameter in checked(imported).signature("model").parameters] == ["k", "K"]


def test_buffers_and_inputs_are_updated_in_place_and_the_weights_are_bound(tmp_path):
    def forward(own, x, place):
        own.cache.index_copy_(0, place, own.layer(x))
        before = own.count * 2
        own.count.add_(1)
        x.mul_(own.count)
        return own.cache.sum(0) + before

    model = Function(forward, layer=nn.Linear(4, 4), cache=torch.randn(5, 4), count=torch.ones(()))
    program = texpr.from_torch(export(model, (torch.randn(1, 4), torch.tensor([0]))), arch="sm_90a")
    assert re.search(r"^    cache\(.*\) = ", program.source, re.MULTILINE) and "= cache\n" not in program.source
    for place, backend in ((3, "sim"), (1, "ref")):
        x = torch.randn(1, 4)
        own = x.numpy().copy()
        assert_close([program(own, [place], on=backend), own], [model(x, torch.tensor([place])), x])
    program.save(tmp_path)
    assert {"model.texpr", "model.safetensors", "model.c"} <= {path.name for path in tmp_path.iterdir()}


def test_names_stay_text():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            names = ("a b*/\n}", "a_b", "größe", "0", "relu")
            self.parts = nn.ModuleDict({name: nn.Linear(3, 3) for name in names})

        def forward(self, seq, B, i, relu):
            for part in self.parts.values():
                seq = part(seq).relu()
            return seq.T + B[:, None] * i.sum() + relu[:, None]

    model, given = Odd(), (torch.randn(2, 3), *torch.randn(3, 3))
    imported = agree(model, *given, dynamic=[{0: Dim("n")}, None, None, None])
    names = [parameter.name for parameter in checked(imported).signature("model").parameters]
    assert names[:4] == ["seq", "B", "i", "relu"] and len(set(names)) == 14


def test_all_unsupported_operators_are_listed_with_their_lines():
    def forward(_, x):
        noisy = x + torch.rand_like(x)
        return torch.linalg.cholesky(noisy).exp()

    first = forward.__code__.co_firstlineno
    with pytest.raises(texpr.CompileError) as caught:
        import_program(export(type("Model", (nn.Module,), {"forward": forward})(), (torch.eye(2),)), "model")
    found = re.findall(r"test_import.py:(\d+): `aten::(\w+)", str(caught.value))
    assert found == [(str(first + 1), "rand_like"), (str(first + 2), "linalg_cholesky_ex")]


def test_the_manual_and_its_application(tmp_path, monkeypatch):
    follow_transcripts("models.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("models.md", "python")), {})
    source = Path("classifier/classifier.texpr")
    assert blocks("models.md", "text")[0] in source.read_text()

    source.write_text(edited := source.read_text().replace("relu", "gelu"))
    assert main(["import", "classifier.pt2", "-o", "classifier"]) == 2 and source.read_text() == edited
    Path("classifier.safetensors").write_text("mine")
    assert main(["import", "classifier.pt2", "-o", "."]) == 2 and Path("classifier.safetensors").read_text() == "mine"
    Path("cut.pt2").write_bytes(Path("classifier.pt2").read_bytes()[:999])
    assert main(["import", "cut.pt2", "-o", "cut"]) == 1 and not Path("cut").exists()
