"""Import published models with their real weights, build them, and compare them with PyTorch.

    python -m tools.models.published [--only resnet18,minilm] [--dtype bf16] [--on ref]

It downloads them from Hugging Face, and needs `transformers`. Files go to `build/models`.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.export import Dim
from torch.utils._pytree import tree_leaves

from tools.bench.networks import BasicBlock, ResNet

BATCH, TOKENS = Dim("batch"), Dim("tokens", max=512)
WORDS = {name: {0: BATCH, 1: TOKENS} for name in ("input_ids", "attention_mask")}
TOLERANCES = {"f32": 1e-3, "f16": 2e-2, "bf16": 1e-1}  # Of the error's norm, over the result's.


def _images(batch, side=224):
    waves = torch.linspace(0, 1, side) * torch.randn(batch, 3, 1, 1) * 20
    return waves.sin() + waves.mT.cos() + torch.randn(batch, 3, side, side) / 4


def _words(batch, tokens):
    ids = torch.randint(1000, 9000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": (torch.arange(tokens) < tokens - 2).long().repeat(batch, 1)}


def resnet18():
    """`timm` needs `torchvision`, so the checkpoint goes into the same network in plain PyTorch."""
    model = ResNet((2, 2, 2, 2), BasicBlock)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model, {"images": _images(1)}, None, {"images": _images(1)}


def minilm():
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model, _words(2, 16), WORDS, _words(1, 11)


def vit():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return model, {"pixel_values": _images(2)}, {"pixel_values": {0: BATCH}}, {"pixel_values": _images(1)}


def whisper():
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return model, {"input_features": torch.zeros(1, 80, 3000)}, None, {"input_features": torch.randn(1, 80, 3000) / 2}


def smollm():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    return model, _words(2, 16), WORDS, _words(1, 9)


MODELS = {make.__name__: make for make in (resnet18, minilm, vit, whisper, smollm)}
SIMULATED = ("resnet18", "minilm")


def _texpr(*words) -> str:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "texpr_mlir", *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.0f} s"


def check(name: str, dtype: str, backends: list[str]) -> bool:
    torch.manual_seed(0)
    folder, (model, example, sizes, inputs) = Path("build/models", name), MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(torch.export.export(model.eval(), (), example, dynamic_shapes=sizes), folder / f"{name}.pt2")
    with torch.no_grad():
        expected = tree_leaves(model(**inputs))
    source, given, agrees = folder / f"{name}.texpr", ["--weights", folder / f"{name}.safetensors"], True
    imported = _texpr("import", folder / f"{name}.pt2", "-o", folder, "--dtype", dtype)
    built = _texpr("build", source, "-o", folder / "bundle", "--arch", "sm_90a")
    print(f"{name}: {len(source.read_text().splitlines())} lines, imported in {imported}, built in {built}", flush=True)
    for parameter, tensor in inputs.items():
        np.save(folder / f"{parameter}.npy", tensor.numpy())
        given += ["--in", f"{parameter}={folder / parameter}.npy"]
    for backend in (each for each in backends if each != "sim" or name in SIMULATED):
        took = _texpr("run", source, *given, "--on", backend, "--out-dir", folder)
        for number, wanted in enumerate(expected):
            got = torch.from_numpy(np.load(folder / f"out{number if len(expected) > 1 else ''}.npy")).float()
            error = float((got - wanted).norm() / wanted.norm())
            agrees &= got.shape == wanted.shape and error < TOLERANCES[dtype]
            print(f"    on {backend}, in {took}: result {number} has a relative error of {error:.1e}", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=",".join(MODELS), help="default: %(default)s")
    parser.add_argument("--dtype", choices=TOLERANCES, default="f32")
    parser.add_argument("--on", default="ref,sim", help="of ref, sim and gpu; the simulator takes the first two models")
    flags = parser.parse_args()
    wrong = [name for name in flags.only.split(",") if not check(name, flags.dtype, flags.on.split(","))]
    print(f"these differ from PyTorch: {', '.join(wrong)}" if wrong else "all agree with PyTorch")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
