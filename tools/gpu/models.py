"""Check an imported model against PyTorch in `f32`, and time it against `torch.compile`, each as one graph.

The archive has no room for weights, so the model is made again from its seed, and imported again for them.
"""

import copy
from functools import partial
from typing import Any

import torch

from texpr_mlir.base.supervisor import announce
from tools.bench.models import MODELS
from tools.gpu import blobs, measuring
from tools.gpu.jobs import OWN, Job, part
from tools.gpu.results import Record

_PYTORCH_S = 400
_SLACK = 3  # Times the error of PyTorch's own `bf16`.


def _error(results: Any, expected: Any) -> float:
    pairs = zip(*map(torch.utils._pytree.tree_leaves, (results, expected)), strict=True)
    return max(((got.float() - right).norm() / right.norm()).nan_to_num(1e9).item() for got, right in pairs)


def measure(job: Job, *, is_small: bool = False) -> Record:
    [row], without = (row for row in MODELS if row.name == job["row"]), job.get("without", {})
    if OWN in without:
        return {"failures": [without[OWN]]}
    announce("importing the model", _PYTORCH_S)
    measuring.start_pytorch()
    model, inputs = row.made(is_small=is_small)
    call = measuring.Call(blobs.load(job["small"] if is_small else job["programs"][OWN]), {})
    weights, wanted = row.imported(model, inputs).weights, call.signature.parameters[len(inputs) :]
    if {name: x.shape for name, x in weights.items()} != {p.name: tuple(p.shape) for p in wanted}:
        return {"failures": [f"PyTorch {torch.__version__} gives other weights than the one that packed the archive"]}
    peer = copy.deepcopy(model).to(torch.bfloat16, memory_format=torch.channels_last)
    with measuring.alone_but_to_compile():
        return _measure(call, model, peer, inputs, [weights[parameter.name] for parameter in wanted], without)


def _measure(call: measuring.Call, model: Any, peer: Any, inputs: Any, weights: Any, without: Record) -> Record:
    announce("PyTorch's answer", _PYTORCH_S)
    model, peer = model.to(measuring.DEVICE), peer.to(measuring.DEVICE)
    inputs, weights = ([x.to(measuring.DEVICE) for x in own] for own in (inputs, weights))
    torch.backends.cudnn.benchmark = False
    expected, narrow = model(*inputs), [x.bfloat16() if x.is_floating_point() else x for x in inputs]
    torch.backends.cudnn.benchmark = True
    allowed = _SLACK * _error(peer(*narrow), expected)

    announce(part(OWN))
    replays = {OWN: call.prepared([*narrow, *weights], [call.random(result, {}) for result in call.signature.results])}
    peers: dict[str, Record] = {label: {"failure": cause} for label, cause in without.items()}
    for label, function in {"eager": peer, "torch.compile": torch.compile(peer, dynamic=False)}.items():
        if label not in peers:
            announce(part(label), _PYTORCH_S)
            replays[label] = measuring.captured(partial(function, *narrow))
    times = measuring.time_in_turn(replays)
    call.library.fault()
    error, own = _error(call.outputs, expected), times.pop(OWN)  # Of the last replay.
    failures = [f"the error is {error:.3g} of the result's norm, and {allowed:.3g} is allowed"] * (error > allowed)
    own = {"failure": failures[0]} if failures else own | {"error": float(f"{error:.3g}")}
    return {"failures": failures, "ours": {OWN: own}, "peers": peers | times, "torch": str(torch.__version__)}
