"""A GPT-2 model as the hub stores it: from there, from a folder, or with random weights."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DEFAULT_MODEL = "openai-community/gpt2"
HEAD_SIZE = 64
EPSILON = 1e-5
# What gpt2.texpr takes for granted. These are also the defaults of a configuration.
_SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": EPSILON,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Sizes:
    heads: int
    layers: int
    vocabulary: int
    context: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each tensor. A matrix has a row for each of its inputs."""
        c = self.heads * HEAD_SIZE
        parts = {"ln_1": (c,), "attn.c_attn": (c, 3 * c), "attn.c_proj": (c, c)}
        parts |= {"ln_2": (c,), "mlp.c_fc": (c, 4 * c), "mlp.c_proj": (4 * c, c)}
        parts = {f"h.{n}.{name}": shape for n in range(self.layers) for name, shape in parts.items()} | {"ln_f": (c,)}
        shapes = {"wte.weight": (self.vocabulary, c), "wpe.weight": (self.context, c)}
        for name, shape in parts.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        return shapes


@dataclass(frozen=True)
class Checkpoint:
    sizes: Sizes
    tensors: dict[str, np.ndarray]


def fetch(model: str, name: str) -> Path:
    """One file of a model, which is a folder or else a name on the hub."""
    if Path(model).is_dir():
        return Path(model, name)
    if model.startswith(("/", ".")) or model.count("/") > 1:
        raise ValueError("there is no such folder")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def load(model: str) -> Checkpoint:
    """Raises `ValueError` for a model that gpt2.texpr would get wrong."""
    config = json.loads(fetch(model, "config.json").read_text())
    for name, needed in _SETTINGS.items():
        if config.get(name, needed) != needed:
            raise ValueError(f"its {name} is {config[name]}, and must be {needed}")
    sizes = Sizes(*(config.get(name, 0) for name in ("n_head", "n_layer", "vocab_size", "n_positions")))
    if config.get("n_embd") != sizes.heads * HEAD_SIZE:
        raise ValueError(f"its heads must have {HEAD_SIZE} channels each")
    import ml_dtypes  # noqa: F401  It teaches NumPy to read bfloat16.
    from safetensors.numpy import load_file

    found = {name.removeprefix("transformer."): x for name, x in load_file(fetch(model, "model.safetensors")).items()}
    for name, shape in sizes.shapes().items():
        if name not in found or found[name].shape != shape:
            raise ValueError(f"it has no tensor {name} of shape {shape}")
    return Checkpoint(sizes, {name: np.asarray(found[name], np.float32) for name in sizes.shapes()})


def random(sizes: Sizes) -> Checkpoint:
    """The same for the same sizes, and scaled so that every part has a say in the result."""
    generator, tensors = np.random.default_rng(0), {}
    for name, shape in sizes.shapes().items():
        scale = shape[0] ** -0.5 if name.startswith("h.") and len(shape) == 2 else 0.1
        is_gain = "ln_" in name and name.endswith("weight")
        tensors[name] = generator.standard_normal(shape, np.float32) * scale + is_gain
    return Checkpoint(sizes, tensors)


def positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise ArgumentTypeError(f"`{word}` is not a whole number of 1 or more")
    return int(word)


def add_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the hub (default: %(default)s)")
    names = ("HEADS", "LAYERS", "VOCABULARY", "CONTEXT")
    source.add_argument("--random", nargs=4, type=positive, metavar=names, help="GPT-2 small has 12 12 50257 1024")


def from_arguments(arguments: Namespace) -> Checkpoint:
    try:
        return random(Sizes(*arguments.random)) if arguments.random else load(arguments.model)
    except Exception as error:  # The hub's client and the reader of tensors share no narrower class.
        sys.exit(f"error: cannot load {'a random model' if arguments.random else arguments.model}: {error}")
