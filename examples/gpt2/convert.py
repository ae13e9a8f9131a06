"""Write a model's weights as the file that the program reads."""

import struct
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import ml_dtypes
import numpy as np

import checkpoint
from checkpoint import Checkpoint

MAGIC, VERSION = b"GPT2BF16", 1  # weights.hpp reads them.


def parameters(model: Checkpoint) -> Iterator[np.ndarray]:
    """The pieces of the parameters of `step`, which stack the layers, and have a row for each output of a matrix."""
    groups = [["ln_1.weight", "ln_1.bias"], ["attn.c_attn.weight"], ["attn.c_attn.bias"]]
    groups += [["attn.c_proj.weight"], ["attn.c_proj.bias"], ["ln_2.weight", "ln_2.bias"]]
    groups += [["mlp.c_fc.weight"], ["mlp.c_fc.bias"], ["mlp.c_proj.weight"], ["mlp.c_proj.bias"]]
    yield from (model.tensors["wte.weight"], model.tensors["wpe.weight"])
    for names in groups:
        yield from (model.tensors[f"h.{layer}.{name}"].T for layer in range(model.sizes.layers) for name in names)
    yield from (model.tensors["ln_f.weight"], model.tensors["ln_f.bias"])


def write(model: Checkpoint, path: Path) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<8s5I", MAGIC, VERSION, *astuple(model.sizes)))
        file.writelines(tensor.astype(ml_dtypes.bfloat16).tobytes() for tensor in parameters(model))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="the file to write")
    checkpoint.add_arguments(parser)
    arguments = parser.parse_args()
    try:
        write(checkpoint.from_arguments(arguments), arguments.weights)
    except OSError as error:
        sys.exit(f"error: cannot write {arguments.weights}: {error.strerror}")


if __name__ == "__main__":
    main()
