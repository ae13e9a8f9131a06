"""Bring a program's graph down to the operators that have rules, and do the work that needs only its weights."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._export.utils import _get_shape_env_from_gm
from torch.fx import Graph, Node

from texpr_mlir.frontend.models.body import ModuleCall
from texpr_mlir.frontend.models.decompositions import DECOMPOSITIONS
from texpr_mlir.frontend.models.names import fresh

aten = torch.ops.aten
_PRIMITIVE = r"torch\.nn\.modules\.(?!container|transformer|rnn|activation\.MultiheadAttention)"
_GREATEST_FACTOR = 256  # It, or its reciprocal, leaves weights of the usual magnitudes within the range of `f16`.
_LEAST_JOINED = 3  # Two products of one operand share a kernel as they are, and a gate then fuses with them.


@dataclass(frozen=True)
class Constant:
    """What is known at import. It `is_learned` if a parameter went into it."""

    data: torch.Tensor
    label: tuple[str, ...]
    is_learned: bool


def decomposed(program: Any, rules: Mapping[str, Any]) -> Any:
    """The operators that have rules stay whole."""
    general = {op: rule for op, rule in decomposition_table.items() if _is_functional(op)}
    if (shapes := _get_shape_env_from_gm(program.graph_module)) is not None:
        # A file gives a derived dimension, such as `2 * h`, a range of its own, which PyTorch then fails on.
        for derived in [size for size in shapes.var_to_range if not size.is_Symbol]:
            del shapes.var_to_range[derived]
    table = general | torch.export.default_decompositions().materialize()
    return _with_plain_names(program).run_decompositions(
        {op: f for op, f in table.items() if not lookup(rules, op)} | DECOMPOSITIONS
    )


def _with_plain_names(program: Any) -> Any:
    """PyTorch pastes the names of weights into Python, which a quote or the end of a line would break."""
    signature, taken = program.graph_signature, {*program.state_dict, *program.constants}
    odd = {name: fresh(name, taken) for name in sorted(taken) if '"' in name or "\\" in name or not name.isprintable()}
    if not odd:
        return program
    inputs, outputs = (
        [replace(spec, target=odd.get(spec.target, spec.target)) for spec in specs]
        for specs in (signature.input_specs, signature.output_specs)
    )
    state, constants = (
        {odd.get(name, name): x for name, x in part.items()} for part in (program.state_dict, program.constants)
    )
    return torch.export.ExportedProgram(
        program.graph_module,
        program.graph,
        torch.export.ExportGraphSignature(inputs, outputs),
        state,
        program.range_constraints,
        program.module_call_graph,
        constants=constants,
    )


def _is_functional(op: Any) -> bool:
    """`native_batch_norm` updates its statistics, though its schema does not say so."""
    is_aten = isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"
    return is_aten and not op._schema.is_mutable and op is not aten.native_batch_norm.default


def lookup(rules: Mapping[str, Any], target: Any) -> Any:
    if not isinstance(target, torch._ops.OpOverload):
        return None
    name = target._schema.name.removeprefix("aten::")
    return rules.get(f"{name}.{target._overloadname}") or rules.get(name)


def calls_of(node: Node) -> tuple[ModuleCall, ...]:
    stack = node.meta.get("nn_module_stack") or {}
    calls = [
        ModuleCall(key, path_of(path), str(kind).rpartition(".")[2], bool(re.match(_PRIMITIVE, str(kind))))
        for key, (path, kind) in stack.items()
    ]
    return tuple(call for call in calls if call.path and "_empty_nn_module_stack" not in call.key)


def path_of(name: str) -> tuple[str, ...]:
    return tuple(filter(None, name.split(".")))


def arguments_of(node: Node) -> list[Any]:
    """In the order of the operator's schema, with the defaults."""
    if not hasattr(node.target, "_schema"):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


class Folder:
    def __init__(self, graph: Graph, constants: dict[Node, Constant]):
        self._graph, self._constants = graph, constants

    def run(self) -> None:
        for step in (self._evaluate, self._fold_affine, self._fold_padding, self._join):
            for node in list(self._graph.nodes):
                if node.users and node not in self._constants:
                    step(node)
            self._graph.eliminate_dead_code(
                lambda node: node.op != "call_function" or "_assert_scalar" in str(node.target)
            )

    def _evaluate(self, node: Node) -> None:
        """Unless the result is larger than what it is made of, as a broadcast is."""
        sources, example = [self._constants.get(source) for source in node.all_input_nodes], node.meta.get("val")
        known = [source for source in sources if source is not None]
        if not known or len(known) < len(sources) or not hasattr(node.target, "_schema"):
            return
        if not isinstance(example, torch.Tensor) or torch.Tag.nondeterministic_seeded in node.target.tags:
            return
        if isinstance(example.numel(), int) and example.numel() <= sum(source.data.numel() for source in known):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda source: self._constants[source].data)
            data = node.target(*args, **{name: x for name, x in kwargs.items() if name != "device"})
            label = max(known, key=lambda source: source.data.numel()).label
            self._constants[node] = Constant(data, label, any(source.is_learned for source in known))
            node.args, node.kwargs = (), {}

    def _is_layer(self, node: Any, targets: Sequence[Any]) -> bool:
        is_known = isinstance(node, Node) and node.target in targets and node not in self._constants
        is_known = is_known and all(x is None or x in self._constants for x in arguments_of(node)[1:3])
        if not is_known:
            return False
        weight, bias = (constant.data for constant in self._weights(node))
        return weight.is_floating_point() and weight.dim() > 1 and bias.shape == weight.shape[:1]

    def _weights(self, layer: Node) -> tuple[Constant, Constant]:
        weight, bias = map(self._constants.get, arguments_of(layer)[1:3])
        assert weight is not None
        return weight, bias or Constant(weight.data.new_zeros(len(weight.data)), (*weight.label[:-1], "bias"), True)

    def _constant(self, data: torch.Tensor, label: tuple[str, ...]) -> Node:
        with self._graph.inserting_before(None):
            node = self._graph.placeholder("folded")
        self._constants[node] = Constant(data, label, True)
        return node

    def _fold_affine(self, node: Node) -> None:
        """A batch norm, or a product with a number, goes into the layer before it."""
        layer, *rest = arguments_of(node) or [None]
        if not self._is_layer(layer, [aten.convolution.default, aten.linear.default]) or len(layer.users) > 1:
            return
        is_linear, result = layer.target is aten.linear.default, node
        if not is_linear and arguments_of(layer)[6]:  # Transposed.
            return
        weight, bias = self._weights(layer)
        if node.target is aten.mul.Tensor and isinstance(rest[0], float | int):
            if not 1 / _GREATEST_FACTOR <= abs(rest[0]) <= _GREATEST_FACTOR:
                return
            scale, shift = torch.tensor(rest[0], dtype=torch.float64), bias.data.double() * rest[0]
        elif node.target is aten._native_batch_norm_legit_no_training.default:
            result, *others = node.users
            is_known = all(x is None or x in self._constants for x in rest[:4])
            if others or result.args[1] or not is_known or (is_linear and layer.meta["val"].dim() != 2):
                return
            gain, offset, mean, variance = (x and self._constants[x].data.double() for x in rest[:4])
            scale = (variance + rest[5]).rsqrt() * (1 if gain is None else gain)
            shift = (bias.data - mean) * scale + (0 if offset is None else offset)
        else:
            return
        scaled = weight.data * scale.reshape(-1, *[1] * (weight.data.dim() - 1))
        made = [self._constant(x.to(weight.data.dtype), own.label) for x, own in ((scaled, weight), (shift, bias))]
        layer.args, layer.kwargs = (layer.args[0], *made, *arguments_of(layer)[3:]), {}
        result.replace_all_uses_with(layer)

    def _fold_padding(self, node: Node) -> None:
        """Zeros around an image become its convolution's own padding. The result's shape says how many follow it."""
        if node.target is not aten.convolution.default or node.args[0] in self._constants:
            return
        if node.args[0].target is not aten.constant_pad_nd.default:
            return
        (image, widths, outside), given = arguments_of(node.args[0]), arguments_of(node)
        rank, are_literals = node.meta["val"].dim() - 2, all(isinstance(n, int) and n >= 0 for n in widths)
        if outside == 0 and are_literals and len(widths) <= 2 * rank and not given[6]:
            before = [*[0] * (rank - len(widths) // 2), *widths[::2][::-1]]
            given[4] = [own + more for own, more in zip(given[4] * (rank // len(given[4])), before, strict=True)]
            node.args, node.kwargs, node.meta["is_uneven"] = (image, *given[1:]), {}, widths[::2] != widths[1::2]

    def _join(self, node: Node) -> None:
        """The linear layers of one module that take the same tensor, as a query, a key and a value do."""
        siblings = defaultdict(list)
        for user in sorted(node.users):
            if self._is_layer(user, [aten.linear.default]):
                siblings[calls_of(user)[:-1]].append(user)
        for layers in (layers for layers in siblings.values() if len(layers) >= _LEAST_JOINED):
            weights, biases = zip(*map(self._weights, layers), strict=True)
            paths = [weight.label[:-1] or weight.label for weight in weights]
            path = (*paths[0][:-1], "_".join(dict.fromkeys(path[-1] for path in paths)))
            made = [
                self._constant(torch.cat([part.data for part in parts]), (*path, name))
                for parts, name in ((weights, "weight"), (biases, "bias"))
            ]
            example = layers[0].meta["val"]
            example = example.new_empty((*example.shape[:-1], sum(len(weight.data) for weight in weights)))
            has_bias = any(arguments_of(layer)[2] is not None for layer in layers)
            with self._graph.inserting_before(layers[0]):
                joined = self._graph.call_function(aten.linear.default, (node, *made[: 1 + has_bias]))
            joined.meta, start = layers[0].meta | {"label": path, "val": example}, 0
            for layer, weight in zip(layers, weights, strict=True):
                layer.target, layer.kwargs = aten.slice.Tensor, {}
                layer.args, start = (joined, -1, start, start + len(weight.data)), start + len(weight.data)
