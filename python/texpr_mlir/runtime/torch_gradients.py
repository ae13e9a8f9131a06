"""Give PyTorch's autograd the forward and backward passes of an operator."""

from collections.abc import Sequence
from typing import Any

import torch

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Signature
from texpr_mlir.runtime.values import returned

_libraries: dict[str, Any] = {}  # An operator lasts as long as its library.


@torch.library.custom_op("texpr_internal::no_gradient", mutates_args=())
def _no_gradient(seed: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, why: str) -> torch.Tensor:
    """`torch.compile` traces every way back, so one that does not exist may fail only once it runs."""
    raise LaunchError(f"error: {why}")


_no_gradient.register_fake(lambda seed, shape, dtype, why: seed.new_empty(shape, dtype=dtype))


def _kinds(values: Sequence[Any]) -> list[Any]:
    return [(value.shape, value.dtype) if isinstance(value, torch.Tensor) else None for value in values]


def refuse_gradients(op: Any, why: str) -> None:
    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.kinds = _kinds(inputs)

    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        pairs = zip(ctx.kinds, ctx.needs_input_grad, strict=True)
        return tuple(_no_gradient(seeds[0], *kind, why) if is_needed else None for kind, is_needed in pairs)

    op.register_autograd(backward, setup_context=remember)


def with_autograd(
    name: str, schema: str, plain: Any, forward: Any, backward: Any, signatures: Sequence[Signature]
) -> Any:
    """An operator that is `forward` where a gradient may be asked for, and otherwise `plain`, which saves nothing."""
    own, ahead, back = signatures
    parameters, results = [p.name for p in ahead.parameters], [p.name for p in ahead.results]
    seeded = {f"d_{result.name}": position for position, result in enumerate(own.results) if result.dtype.is_float}

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        values = dict(zip([*parameters, *results], [*inputs, *outputs], strict=True))
        needed = {p.name: values[p.name] for p in back.parameters if p.name not in seeded}
        ctx.scalars = {key: value for key, value in needed.items() if not isinstance(value, torch.Tensor)}
        ctx.tensors = [key for key in needed if key not in ctx.scalars]
        ctx.kinds, ctx.result_kinds, ctx.device = _kinds(inputs), _kinds(outputs), outputs[0].device
        ctx.save_for_backward(*map(needed.__getitem__, ctx.tensors))
        ctx.mark_non_differentiable(*outputs[len(own.results) :])
        ctx.set_materialize_grads(False)

    def gradients(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        values = ctx.scalars | dict(zip(ctx.tensors, ctx.saved_tensors, strict=True))
        for key, position in seeded.items():
            shape, dtype = ctx.result_kinds[position]
            values[key] = (
                torch.zeros(shape, dtype=dtype, device=ctx.device) if seeds[position] is None else seeds[position]
            )
        found = backward(*(values[parameter.name] for parameter in back.parameters))
        given = dict(zip((p.name for p in back.results), found if isinstance(found, tuple) else (found,), strict=True))

        def gradient(parameter: str, kind: Any) -> Any:
            why = f"`{own.name}` has no gradient for `{parameter}`: name it in `@differentiable`, or detach it"
            return (
                given[f"d_{parameter}"]
                if f"d_{parameter}" in given
                else _no_gradient(next(iter(given.values())), *kind, why)
            )

        wanted = zip(parameters, ctx.kinds, ctx.needs_input_grad, strict=True)
        return tuple(gradient(parameter, kind) if is_needed else None for parameter, kind, is_needed in wanted)

    def either(*arguments: Any) -> Any:
        if not (torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in arguments)):
            return plain(*arguments)
        outputs = forward(*arguments)
        return returned(list(outputs[: len(own.results)])) if isinstance(outputs, tuple) else outputs

    forward.register_autograd(gradients, setup_context=remember)
    namespace, _, short = name.partition("::")
    _libraries.pop(name, None)
    library = _libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    library.define(short + schema)
    library.impl(short, either, "CompositeImplicitAutograd")
    return getattr(getattr(torch.ops, namespace), short).default
