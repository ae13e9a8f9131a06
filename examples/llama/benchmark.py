"""Time the program's decoding against the same model under `torch.compile`, each as one CUDA graph for every step."""

import statistics
import sys
import time
from argparse import ArgumentParser

import numpy as np
import torch
from torch.nn import functional

import checkpoint
from checkpoint import Checkpoint
from child import lines_of

TARGET = 1.2
BATCHES = (1, 32)
TOP_K, TOP_P, TEMPERATURE = 50, 0.9, 0.7
REPEATS = 5
WARM_UPS = 3


class Peer(torch.nn.Module):
    """A step as in llama.texpr, in `bf16`. Its cache is dense, and a mask hides what is not yet filled."""

    def __init__(self, model: Checkpoint, batch: int, context: int, device: str):
        super().__init__()
        self.config, tensors = model.config(), model.tensors()
        self.weights = {
            name: torch.from_numpy(x.astype(np.float32)).to(device, torch.bfloat16) for name, x in tensors.items()
        }
        self.layers = [f"model.layers.{n}" for n in range(self.config["num_hidden_layers"])]
        for layer in self.layers:
            for part, names in (("self_attn", ("q", "k", "v")), ("mlp", ("gate", "up"))):
                pieces = [self.weights.pop(f"{layer}.{part}.{name}_proj.weight") for name in names]
                self.weights[f"{layer}.{part}.weight"] = torch.cat(pieces)
        self.frequencies = torch.tensor(np.tile(model.frequencies(), 2), dtype=torch.float32, device=device)
        shape = (batch, self.config["num_key_value_heads"], context, self.config["head_dim"])
        self.caches = [[torch.zeros(shape, dtype=torch.bfloat16, device=device) for _ in "kv"] for _ in self.layers]
        self.text = torch.zeros(batch, context + 1, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)

    def _norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.config["rms_norm_eps"])

    def _linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"])

    def _turned(self, x: torch.Tensor) -> torch.Tensor:
        angle, (low, high) = self.position * self.frequencies, x.chunk(2, -1)
        return (x * angle.cos() + torch.cat([-high, low], -1) * angle.sin()).to(x.dtype)

    def logits(self) -> torch.Tensor:
        batch, groups, context, size = self.caches[0][0].shape
        x = self.weights["model.embed_tokens.weight"][self.text[:, self.position][:, 0]]
        mask = (torch.arange(context, device=x.device) <= self.position).view(1, 1, 1, -1)
        for layer, (keys, values) in zip(self.layers, self.caches, strict=True):
            heads = self._linear(self._norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn").view(
                batch, -1, 1, size
            )
            q, k, v = heads.split([self.config["num_attention_heads"], groups, groups], 1)
            keys[:, :, self.position], values[:, :, self.position] = self._turned(k), v
            # The heads of a group stand as its queries, so that no key is copied.
            mixed = functional.scaled_dot_product_attention(
                self._turned(q).view(batch, groups, -1, size), keys, values, mask
            )
            x = x + self._linear(mixed.reshape(batch, -1), f"{layer}.self_attn.o_proj")
            gate, up = self._linear(self._norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp").chunk(2, 1)
            x = x + self._linear(functional.silu(gate) * up, f"{layer}.mlp.down_proj")
        return self._linear(self._norm(x, "model.norm"), "lm_head").float()

    def forward(self) -> None:
        best, tokens = self.logits().topk(TOP_K)
        upto = (best / TEMPERATURE).softmax(1).cumsum(1)
        kept = torch.where(upto >= TOP_P * upto[:, -1:], upto, upto[:, -1:]).amin(1, keepdim=True)
        passed = (upto < torch.rand_like(kept) * kept).sum(1, keepdim=True)
        self.position += 1
        self.text[:, self.position] = tokens.gather(1, passed)


def time_peer(peer: Peer, steps: int, options: dict[str, bool]) -> float:
    """Its tokens in a second. The graph is captured here, so no guard runs in a step."""
    torch.compiler.reset()
    step, graph, seconds = torch.compile(peer, fullgraph=True, options=options), torch.cuda.CUDAGraph(), []
    for _ in range(WARM_UPS):
        peer.position.zero_()
        step()
    with torch.cuda.graph(graph):
        step()
    for _ in range(1 + REPEATS):
        peer.position.fill_(1)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            graph.replay()
        peer.text.cpu()
        seconds.append(time.perf_counter() - start)
    return len(peer.text) * steps / statistics.median(seconds[1:])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    checkpoint.add_arguments(parser)
    parser.add_argument("--count", type=int, default=512, help="of the tokens to add to each (default: %(default)s)")
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES, metavar="N", help="(default: %(default)s)")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    words = ["--top-k", TOP_K, "--top-p", TOP_P, "--temperature", TEMPERATURE, "--repeats", REPEATS]
    with checkpoint.from_arguments(arguments) as model:
        for batch in arguments.batches:
            ours = float(
                lines_of(arguments.program, *words, model.folder, arguments.count, *[0] * batch)[-1].split()[0]
            )
            # With the second, PyTorch writes its own matrix-vector products, and fuses them.
            ways = [{}, {"coordinate_descent_tuning": True}][: 1 + (batch == 1)]
            peer = Peer(model, batch, arguments.count, "cuda")
            theirs = max(time_peer(peer, arguments.count - 1, options) for options in ways)
            print(
                f"a batch of {batch}: {ours:.1f} tokens a second, and {theirs:.1f} under torch.compile; "
                f"ratio {ours / theirs:.2f}, to reach {TARGET}"
            )


if __name__ == "__main__":
    main()
