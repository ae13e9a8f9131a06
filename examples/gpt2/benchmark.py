"""Time the program against the same model under `torch.compile`, each as one CUDA graph for every token."""

import statistics
import sys
import time
from argparse import ArgumentParser

import torch
from torch.nn import functional

import checkpoint
import program
from checkpoint import EPSILON, HEAD_SIZE, Checkpoint

TARGET = 1.2
PROMPT = [0]
REPEATS = 5
WARM_UPS = 3


class Peer(torch.nn.Module):
    """A step as in gpt2.texpr, in `bf16`. Its cache has a fixed shape, and a mask hides what is not yet filled."""

    def __init__(self, model: Checkpoint, device: str):
        super().__init__()
        self.sizes = sizes = model.sizes
        self.weights = {
            name: torch.from_numpy(x.T if name.startswith("h.") else x).to(device, torch.bfloat16).contiguous()
            for name, x in model.tensors.items()
        }
        shape = (1, sizes.heads, sizes.context, HEAD_SIZE)
        self.caches = [
            [torch.zeros(shape, dtype=torch.bfloat16, device=device) for _ in range(2)] for _ in range(sizes.layers)
        ]
        self.tokens = torch.zeros(sizes.context + 1, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)

    def start(self, prompt: list[int]) -> None:
        self.tokens.copy_(torch.tensor(prompt + [-1] * (len(self.tokens) - len(prompt))))
        self.position.zero_()

    def _norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(
            x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], EPSILON
        )

    def _linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def forward(self) -> None:
        position, embedding = self.position, self.weights["wte.weight"]
        x = embedding[self.tokens[position]] + self.weights["wpe.weight"][position]
        mask = (torch.arange(self.sizes.context, device=x.device) <= position).view(1, 1, 1, -1)
        for n, (keys, values) in enumerate(self.caches):
            heads = self._linear(self._norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
            q, k, v = heads.view(3, 1, self.sizes.heads, 1, HEAD_SIZE).unbind()
            keys[:, :, position], values[:, :, position] = k, v
            mixed = functional.scaled_dot_product_attention(q, keys, values, mask)
            x = x + self._linear(mixed.reshape(1, -1), f"h.{n}.attn.c_proj")
            hidden = self._linear(self._norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
            x = x + self._linear(functional.gelu(hidden, approximate="tanh"), f"h.{n}.mlp.c_proj")
        best = functional.linear(self._norm(x, "ln_f"), embedding).argmax(1)
        given = self.tokens[position + 1]
        self.tokens[position + 1] = torch.where(given < 0, best, given)
        position += 1


def time_peer(peer: Peer, count: int, options: dict[str, bool]) -> tuple[list[int], float]:
    """Its tokens, and how many it takes in a second. The graph is captured here, so no guard runs in a step."""
    torch.compiler.reset()
    step = torch.compile(peer, fullgraph=True, options=options)
    graph, steps = torch.cuda.CUDAGraph(), len(PROMPT) + count - 1
    for _ in range(WARM_UPS):
        peer.start(PROMPT)
        step()
    with torch.cuda.graph(graph):
        step()
    seconds = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        peer.start(PROMPT)
        for _ in range(steps):
            graph.replay()
        tokens = peer.tokens.tolist()
        seconds.append(time.perf_counter() - start)
    return tokens[len(PROMPT) : steps + 1], steps / statistics.median(seconds[1:])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    program.add_arguments(parser, count=1023)
    checkpoint.add_arguments(parser)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no GPU")
    ours, [line] = program.run(arguments, PROMPT, "--repeats", str(REPEATS))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\nTExpr: {line}")
    peer, speeds = Peer(checkpoint.from_arguments(arguments), "cuda"), []
    # With the second, PyTorch writes its own matrix-vector products, and fuses them.
    for options in ({}, {"coordinate_descent_tuning": True}):
        theirs, speed = time_peer(peer, arguments.count, options)
        same = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b), len(ours))
        print(f"torch.compile with {options}: {speed:.1f} tokens a second; the first {same} tokens are the same")
        speeds.append(speed)
    print(f"ratio {float(line.split()[0]) / max(speeds):.2f}, to reach {TARGET}")


if __name__ == "__main__":
    main()
