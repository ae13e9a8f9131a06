"""Compare the program's logits with those of GPT-2 in NumPy, in float64 and on the whole text at once."""

import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

import checkpoint
import program
from checkpoint import EPSILON, HEAD_SIZE, Checkpoint

TOLERANCE = 2**-8  # Of the largest logit: one rounding to `bf16`.


def to_bf16(x: np.ndarray) -> np.ndarray:
    return x.astype(ml_dtypes.bfloat16)


def logits_of(model: Checkpoint, tokens: Sequence[int], stored: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A row for each token. The weights, keys and values go through `stored`; nothing else is rounded."""

    def weight(name: str) -> np.ndarray:
        return stored(model.tensors[name]).astype(np.float64)

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
        return unit * weight(f"{name}.weight") + weight(f"{name}.bias")

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ weight(f"{name}.weight") + weight(f"{name}.bias")

    count, embedding = len(tokens), weight("wte.weight")
    x = embedding[list(tokens)] + weight("wpe.weight")[:count]
    for layer in (f"h.{n}" for n in range(model.sizes.layers)):
        heads = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(count, 3, -1, HEAD_SIZE)
        q, *cached = heads.transpose(1, 2, 0, 3)
        k, v = (stored(each).astype(np.float64) for each in cached)
        scores = np.where(np.tri(count, dtype=bool), q @ k.swapaxes(1, 2) / HEAD_SIZE**0.5, -np.inf)
        shares = np.exp(scores - np.logaddexp.reduce(scores, 2, keepdims=True))
        x = x + linear((shares @ v).swapaxes(0, 1).reshape(count, -1), f"{layer}.attn.c_proj")
        h = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x = x + linear(h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))), f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ embedding.T


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    program.add_arguments(parser, count=1)
    parser.add_argument("prompt", type=int, nargs="+", metavar="token")
    checkpoint.add_arguments(parser)
    arguments = parser.parse_args()
    model = checkpoint.from_arguments(arguments)
    with tempfile.NamedTemporaryFile() as file:
        chosen, _ = program.run(arguments, arguments.prompt, "--logits", file.name)
        tokens = [*arguments.prompt, *chosen[:-1]]
        got = np.fromfile(file.name, np.float32).reshape(len(tokens), -1)
    if got.shape[1] != model.sizes.vocabulary or len(tokens) > model.sizes.context:
        sys.exit(f"error: {arguments.weights} holds a model of other sizes")
    right, exact = (logits_of(model, tokens, stored) for stored in (to_bf16, np.asarray))
    error, largest = np.abs(got - right).max(), np.abs(right).max()
    print("chosen:", *chosen)
    print("NumPy's:", *right[len(arguments.prompt) - 1 :].argmax(1))
    print(f"largest logit: {largest:.4g}")
    print(f"largest error: {error:.2g}; against a model that rounds nothing to bf16: {np.abs(got - exact).max():.2g}")
    if not error <= TOLERANCE * largest:
        sys.exit("error: that is more than the rounding of bf16")


if __name__ == "__main__":
    main()
