"""The rows for whole models, with random weights. Only their methods need PyTorch."""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from texpr_mlir.base.dtypes import DType
from tools.bench.row import Row

TOKENS = 128
_SMALL_SIDE = 32
_SMALL: dict[str, dict[str, Any]] = {
    "ResNet": {"depths": (1, 1), "width": 16},
    "Bert": {"layers": 2, "width": 128, "heads": 2},
    "Vit": {"layers": 2, "width": 128, "heads": 2, "side": _SMALL_SIDE},
}


@dataclass(frozen=True)
class ModelRow:
    network: str  # A class of `networks.py`.
    batch: int
    target: float
    most_launches: int

    @property
    def name(self) -> str:
        return f"{self.network.lower()}-{self.batch}"

    def made(self, *, is_small: bool = False) -> tuple[Any, tuple[Any, ...]]:
        """The model in `f32`, and its inputs. A small one has the same kinds of layer, for the simulator."""
        import torch

        from tools.bench import networks

        torch.manual_seed(0)
        model = getattr(networks, self.network)(**_SMALL[self.network] if is_small else {}).eval()
        batch, side = (min(self.batch, 2), _SMALL_SIDE) if is_small else (self.batch, 224)
        if self.network != "Bert":
            return model, (torch.randn(batch, 3, side, side),)
        lengths = torch.randint(TOKENS // 2, TOKENS + 1, (batch, 1))
        return model, (torch.randint(30522, (batch, TOKENS)), (torch.arange(TOKENS) < lengths).long())

    def imported(self, model: Any, inputs: tuple[Any, ...]) -> Any:
        import torch

        from texpr_mlir.frontend.models.importing import import_program

        return import_program(torch.export.export(model, inputs), "model", DType.BF16)

    def as_row(self) -> Row:
        """To be counted, not measured."""
        model, inputs = self.made()
        source = self.imported(model, inputs).source
        return Row(
            self.name, "models", source, "model", "bf16", {}, model, self.target, most_launches=self.most_launches
        )


_LAUNCHES = {"ResNet": 60, "Vit": 12 * 7 + 5, "Bert": 12 * 7 + 2}
MODELS = [ModelRow(name, *own, most) for name, most in _LAUNCHES.items() for own in ((1, 1.2), (64, 1.0))]


def describe(row: ModelRow, arch: str) -> str:
    """Its lines and launches, and what `texpr import` and `texpr build` take with no cache."""
    import resource

    import torch

    import texpr_mlir as texpr
    from tools.bench.rehearsal import rehearse

    def timed(*words: object) -> str:
        start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(["env", "TEXPR_CACHE_DIR=", sys.executable, "-m", "texpr_mlir", *map(str, words)], check=True)
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return f"{words[0]} {time.perf_counter() - start:.0f} s ({used:.0f} s of processor time)"

    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(*row.made()), saved := Path(folder, "model.pt2"))
        times = [timed("import", saved, "-o", folder, "--dtype", "bf16")]
        times.append(timed("build", source := saved.with_suffix(".texpr"), "-o", folder, "--arch", arch))
        launches = rehearse(texpr.load(folder), {}, arch)
        return f"{row.name}: {len(source.read_text().splitlines())} lines, {len(launches)} launches, {', '.join(times)}"
