"""Compare the program's logits with those of NumPy in float64, or of `transformers` in float32, on each whole text."""

import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from functools import partial

import ml_dtypes
import numpy as np

import checkpoint
from checkpoint import Checkpoint
from child import lines_of

MARGIN = 2  # Times the error that the other model has in `bf16` itself.

Logits = Callable[[Sequence[int]], np.ndarray]  # A row for each token.


def by_numpy(model: Checkpoint, *, rounds: bool) -> Logits:
    """If it `rounds`, the result of each norm, product and sum is `bf16`."""
    config, tensors, frequencies = model.config(), model.tensors(), model.frequencies()
    size, sharing = config["head_dim"], config["num_attention_heads"] // config["num_key_value_heads"]

    def stored(x: np.ndarray) -> np.ndarray:
        return x.astype(ml_dtypes.bfloat16 if rounds else np.float64).astype(np.float64)

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        unit = x / np.sqrt((x * x).mean(1, keepdims=True) + config["rms_norm_eps"])
        return stored(unit * stored(tensors[f"{name}.weight"]))

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return stored(x @ stored(tensors[f"{name}.weight"]).T)

    def turned(x: np.ndarray) -> np.ndarray:
        pairs = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * np.outer(range(x.shape[1]), frequencies))
        return stored(np.concatenate([pairs.real, pairs.imag], 2))

    def logits(tokens: Sequence[int]) -> np.ndarray:
        count, x = len(tokens), stored(tensors["model.embed_tokens.weight"][list(tokens)])
        for layer in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
            a = norm(x, f"{layer}.input_layernorm")
            q, k, v = (linear(a, f"{layer}.self_attn.{n}_proj").reshape(count, -1, size).swapaxes(0, 1) for n in "qkv")
            scores = turned(q) @ turned(k).repeat(sharing, 0).swapaxes(1, 2) / size**0.5
            scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
            mixed = stored(np.exp(scores - np.logaddexp.reduce(scores, 2, keepdims=True))) @ v.repeat(sharing, 0)
            x = stored(x + linear(stored(mixed).swapaxes(0, 1).reshape(count, -1), f"{layer}.self_attn.o_proj"))
            gate, up = (
                linear(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.{n}_proj") for n in ("gate", "up")
            )
            x = stored(x + linear(stored(gate * (1 + np.tanh(gate / 2)) / 2 * up), f"{layer}.mlp.down_proj"))
        return linear(norm(x, "model.norm"), "lm_head")

    return logits


def by_transformers(model: Checkpoint, *, rounds: bool) -> Logits:
    import torch
    from transformers import AutoModelForCausalLM

    theirs = AutoModelForCausalLM.from_pretrained(model.folder, dtype=torch.bfloat16 if rounds else torch.float32)
    return lambda tokens: theirs(torch.tensor([tokens])).logits[0].detach().double().numpy()


def tokens_in(word: str) -> list[int]:
    return list(map(int, word.split(",")))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    checkpoint.add_arguments(parser)
    parser.add_argument("prompts", nargs="+", type=tokens_in, metavar="prompt", help="tokens, with commas between")
    parser.add_argument("--count", type=int, default=2, help="of the tokens to add to each (default: %(default)s)")
    parser.add_argument("--against", choices=("numpy", "transformers"), default="numpy")
    arguments = parser.parse_args()
    prompts, count = arguments.prompts, arguments.count
    with checkpoint.from_arguments(arguments) as model, tempfile.NamedTemporaryFile() as file:
        words = ["--temperature", 0, "--logits", file.name, model.folder, count]
        lines = lines_of(arguments.program, *words, *(",".join(map(str, prompt)) for prompt in prompts))
        got = np.fromfile(file.name, np.float32).reshape(count, len(prompts), -1).swapaxes(0, 1)
        texts = [[*prompt, *map(int, line.split()[:-1])] for prompt, line in zip(prompts, lines, strict=True)]
        other = partial(by_numpy if arguments.against == "numpy" else by_transformers, model)
        right, rounded = (
            np.array([logits(text)[-count:] for text in texts]) for logits in (other(rounds=r) for r in (False, True))
        )
    error, usual = np.abs(got - right).max(), np.abs(rounded - right).max()
    print("chosen:", "; ".join(lines))
    print(f"by {arguments.against}:", "; ".join(" ".join(map(str, own)) for own in right.argmax(2)))
    print(f"largest logit: {np.abs(right).max():.4g}")
    print(f"largest error: {error:.2g}; that of {arguments.against} in bf16: {usual:.2g}")
    if not error <= MARGIN * usual:
        sys.exit("error: that is more than the rounding of bf16")


if __name__ == "__main__":
    main()
