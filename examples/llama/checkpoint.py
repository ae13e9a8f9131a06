"""A model as the hub stores it: from there, from a folder, or with random weights."""

import json
import struct
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KEYS = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim", "vocab_size")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    _made: dict[str, np.ndarray] = field(default_factory=dict)

    def config(self) -> dict[str, Any]:
        """With the defaults. The program says what is wrong with one, so run that first."""
        own = json.loads((self.folder / "config.json").read_bytes())
        heads, rope = own["num_attention_heads"], own.get("rope_parameters") or own.get("rope_scaling") or {}
        config = {"num_key_value_heads": heads, "head_dim": own["hidden_size"] // heads}
        config |= {"rms_norm_eps": 1e-6, "rope_theta": 10000}
        return config | {key: value for key, value in (own | rope).items() if value is not None}

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = dict(self._made)
        for path in () if tensors else self.folder.glob("*.safetensors"):
            from safetensors.numpy import load_file

            tensors |= load_file(path)
        tied = {"lm_head.weight": tensors["model.embed_tokens.weight"]}
        return tensors | tied if self.config().get("tie_word_embeddings") else tensors

    def frequencies(self) -> np.ndarray:
        """Of the rotary embedding."""
        config = self.config()
        plain = float(config["rope_theta"]) ** -(np.arange(0, config["head_dim"], 2) / config["head_dim"])
        if config.get("rope_type", config.get("type")) != "llama3":
            return plain
        turns = config["original_max_position_embeddings"] * plain / (2 * np.pi)
        return plain * np.interp(
            turns, [config["low_freq_factor"], config["high_freq_factor"]], [1 / config["factor"], 1]
        )


def random(folder: Path, sizes: list[int]) -> Checkpoint:
    """The same for the same sizes, and scaled so that every part has a say in the result."""
    c, f, h, g, d, v, layers = sizes
    parts = {"input_layernorm": (c,), "post_attention_layernorm": (c,), "self_attn.o_proj": (c, h * d)}
    parts |= {f"self_attn.{name}_proj": (heads * d, c) for name, heads in zip("qkv", (h, g, g), strict=True)}
    parts |= {"mlp.gate_proj": (f, c), "mlp.up_proj": (f, c), "mlp.down_proj": (c, f)}
    parts = {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in parts.items()}
    generator, tensors = np.random.default_rng(0), {}
    for name, shape in (parts | {"embed_tokens": (v, c), "norm": (c,)}).items():
        noise = generator.standard_normal(shape, np.float32)
        values = noise * shape[1] ** -0.5 if len(shape) == 2 else 1 + noise / 4
        tensors[f"model.{name}.weight"] = values.astype(ml_dtypes.bfloat16)
    config = dict(zip((*_KEYS, "num_hidden_layers"), sizes, strict=True), max_position_embeddings=8192)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "llama", "tie_word_embeddings": True}))
    _save(tensors, folder / "model.safetensors")
    return Checkpoint(folder, tensors)


def _save(tensors: dict[str, np.ndarray], path: Path) -> None:
    """Not by the format's own library, which a machine that only times kernels may lack."""
    header, start = {}, 0
    for name, x in tensors.items():
        header[name] = {"dtype": "BF16", "shape": x.shape, "data_offsets": [start, start := start + x.nbytes]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.writelines([struct.pack("<Q", len(text)), text, *(x.tobytes() for x in tensors.values())])


def fetch(model: str) -> Path:
    """A folder, or else a name on the hub."""
    if Path(model).is_dir():
        return Path(model)
    try:
        if model.startswith(("/", ".")) or model.count("/") > 1:
            raise ValueError("there is no such folder")
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors"]))
    except Exception as error:  # The hub's client has no narrower class.
        sys.exit(f"error: cannot load {model}: {error}")


def add_arguments(parser: ArgumentParser, *, may_be_random: bool = True) -> None:
    parser.add_argument("program", help="the executable that CMake built")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub (default: %(default)s)")
    if may_be_random:
        words = "as in llama.texpr; SmolLM2-135M has 576 1536 9 3 64 49152 30"
        source.add_argument("--random", nargs=7, type=int, metavar=tuple("CFHGDVL"), help=words)


@contextmanager
def from_arguments(arguments: Namespace) -> Iterator[Checkpoint]:
    if min(arguments.random or [1]) < 1:
        sys.exit("error: the sizes after --random must be 1 or more")
    with tempfile.TemporaryDirectory() as scratch:
        yield random(Path(scratch), arguments.random) if arguments.random else Checkpoint(fetch(arguments.model))
