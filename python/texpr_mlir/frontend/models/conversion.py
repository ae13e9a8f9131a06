"""Walk a program's graph, and give each node to its rule."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.frontend.models import scalars, terms
from texpr_mlir.frontend.models.body import Body
from texpr_mlir.frontend.models.graph import Constant, Folder, arguments_of, calls_of, decomposed, lookup, path_of
from texpr_mlir.frontend.models.guards import conditions_of
from texpr_mlir.frontend.models.names import fresh
from texpr_mlir.frontend.models.rules import RULES
from texpr_mlir.frontend.models.rules.site import Site, operand
from texpr_mlir.frontend.models.sizes import Sizes, dtype_of
from texpr_mlir.frontend.models.small_sizes import require_assumptions
from texpr_mlir.frontend.models.terms import Tensor, Term
from texpr_mlir.frontend.models.values import Unsupported, Value, of_tensor

_MAX_WORK = 12  # Of a line that is still easy to read.
_MAX_REPEATED_WORK = 8  # On integers, as in a mask, which each reader then works out for itself.
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION, OutputKind.PARAMETER_MUTATION)
_SIZE_NAMES = {2: "BS", 3: "BSC", 4: "BCHW", 5: "BCDHW"}
_LEARNED = InputKind.PARAMETER


@dataclass(frozen=True)
class Function:
    """The whole model, in one list of statements. An input that is no tensor is its declaration."""

    body: Body
    inputs: list[Tensor | str]
    results: list[Tensor]
    conditions: list[Term]


def convert(program: Any, narrow: DType) -> Function:
    guards, exported = list(getattr(program, "_guards_code", ())), list(program.graph.nodes)
    try:
        program = decomposed(program, RULES)
    except Exception as error:  # It runs PyTorch's tracer, and any decomposition.
        note = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise CompileError(Diagnostic("PyTorch cannot decompose the model's operators", notes=(note,))) from error
    return _Converter(program, narrow).run(guards, exported)


class _Converter:
    def __init__(self, program: Any, narrow: DType):
        self._program, self._body, self._names = program, Body(narrow), _input_names(program)
        self._taken = set(self._names.values())
        self._sizes = Sizes(self._taken)
        self._values: dict[Node, Any] = {}
        self._constants: dict[Node, Constant] = {}
        self._inputs: list[Tensor | str] = []
        self._problems: dict[str, None] = {}
        self._overwritable: set[Node] = set()

    def run(self, guards: Sequence[str], exported: Sequence[Node]) -> Function:
        """Of the `exported` nodes, decomposition drops those that gave only their shapes."""
        graph, signature = self._program.graph, self._program.graph_signature
        updated = {spec.target for spec in signature.output_specs if spec.kind in _UPDATES}
        placeholders = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
        for node, spec in placeholders.items():
            self._attempt(node, lambda: self._take(node, spec, (spec.target or node.name) in updated))  # noqa: B023
        for symbol, bounds in self._program.range_constraints.items():
            if symbol.is_Symbol and symbol in self._sizes.known:
                self._sizes.require_range(self._sizes.known[symbol], bounds)
        inputs = {name: self._values[node] for node, name in self._names.items()}
        try:
            for condition in conditions_of(guards, inputs) if not self._problems else ():
                self._sizes.require(condition)
        except Unsupported as reason:
            self._problems[f"{reason}; export it with that dimension fixed"] = None
        require_assumptions([*exported, *graph.nodes], self._sizes, self._program.range_constraints)
        Folder(graph, self._constants).run()
        for node, constant in self._constants.items():
            self._attempt(node, lambda: self._of_constant(constant))  # noqa: B023
        for node in graph.nodes:
            if node.op == "call_function" and node not in self._constants:
                self._attempt(node, lambda: self._call(node))  # noqa: B023
        if self._problems:
            help = "rewrite those parts of the model, or take them out of it with `ExportedProgram.run_decompositions`"
            raise CompileError(Diagnostic("the model has what TExpr cannot import", None, tuple(self._problems), help))
        tensors = {spec.target or node.name: self._values[node] for node, spec in placeholders.items()}
        results = self._finish(signature.output_specs, graph.output_node().args[0], tensors)
        return Function(self._body, self._inputs, results, self._sizes.conditions)

    def _attempt(self, node: Node, action: Any) -> None:
        """After a failure, a tensor stands in for the node's result, so that later failures are found too."""
        try:
            self._values[node] = action()
        except Unsupported as reason:
            if str(reason):
                what = node.target if node.op == "call_function" else node.name
                self._problems[
                    f"{_line_of(node)}`{getattr(what, '_name', None) or getattr(what, '__name__', what)}`: {reason}"
                ] = None
            self._values[node] = _FAILED

    def _take(self, node: Node, spec: Any, is_updated: bool) -> Any:
        body, example = self._body, node.meta.get("val")
        if spec.kind is not InputKind.USER_INPUT:
            data = self._program.state_dict.get(spec.target, self._program.constants.get(spec.target))
            if not isinstance(data, torch.Tensor) or data.is_meta or data.layout is not torch.strided:
                raise Unsupported("it is no dense tensor with data")
            if not is_updated:
                self._constants[node] = Constant(data.detach().cpu(), path_of(spec.target), spec.kind is _LEARNED)
                return None
        elif isinstance(example, torch.SymInt):
            self._taken.remove(self._names[node])
            self._inputs.append(f"{(size := self._sizes.named(self._names[node]))}: size")
            known = self._sizes.known.setdefault(example.node.expr, Poly.atom(size))
            self._sizes.require(terms.compare(known, "==", Poly.atom(size)))
            return known
        elif not isinstance(example, torch.Tensor):
            return example  # The export has fixed it.
        dtype, is_input = dtype_of(example.dtype), spec.kind is InputKind.USER_INPUT
        for axis, size in enumerate(example.shape):
            self._sizes.introduce(size, _SIZE_NAMES.get(example.dim(), "N" * example.dim())[axis])
        may_narrow = is_input or example.dim() > 1
        label = (self._names[node],) if is_input else path_of(spec.target)
        tensor = body.tensor(self._sizes.shape(example), body.storage_type(dtype, may_narrow), label)
        tensor.is_mut, tensor.data = is_updated, None if is_input else data.detach().cpu()
        self._inputs += [tensor] * is_input
        self._overwritable.update([node] * is_updated)
        return of_tensor(tensor, dtype, may_narrow=may_narrow)

    def _of_constant(self, constant: Constant) -> Value:
        data, dtype, may_narrow = constant.data, dtype_of(constant.data.dtype), constant.is_learned
        stored = self._body.storage_type(dtype, may_narrow and data.squeeze().dim() > 1)
        is_number = not constant.is_learned and data.numel() and bool((data == data.flatten()[0]).all())
        is_number = is_number and data.double().signbit().unique().numel() == 1  # 0.0 equals -0.0.

        def at(point: Sequence[Poly]) -> Term:
            if is_number:
                return operand(data.flatten()[0].item(), dtype)
            return terms.read(self._body.weight(data, stored, constant.label), point)

        return Value(tuple(map(Poly, data.shape)), dtype, at, constant.label, stored is not dtype, data)

    def _call(self, node: Node) -> Any:
        body, function = self._body, lookup(RULES, node.target)
        body.calls, body.label = calls_of(node), _label_of(node)
        if function is None and not scalars.is_scalar(node):
            raise Unsupported("there is no rule for it")
        if any(self._values.get(source) is _FAILED for source in node.all_input_nodes):
            raise Unsupported
        given = torch.fx.map_arg(arguments_of(node), self._values.__getitem__)
        if node.target is operator.getitem:
            if (result := given[0][given[1]]) is None:
                raise Unsupported(f"result {given[1]} of `{node.args[0].target}` is only for PyTorch's own use")
        elif function is None:
            return scalars.evaluate(node, given, self._sizes)
        else:
            first, *others = tree_leaves((node.args, node.kwargs))
            may_overwrite = first in self._overwritable and first not in others and len(_readers(first)) == 1
            result = function(Site(body, self._sizes, node, may_overwrite), *given)
            if may_overwrite and isinstance(result, Value) and result.whole() is given[0].whole():
                self._overwritable.add(node)
        return body.stored(result) if isinstance(result, Value) and _is_worth_storing(node, result) else result

    def _finish(self, specs: Sequence[Any], nodes: Sequence[Any], tensors: dict[str, Value]) -> list[Tensor]:
        """Every result is worked out before anything is updated."""
        body, results, updates = self._body, list[Tensor](), {}
        body.calls = ()
        for spec, node in zip(specs, nodes, strict=True):
            value = self._values[node] if isinstance(node, Node) else node
            if spec.kind in _UPDATES:
                updates[tensors[spec.target].whole()] = value
            elif not isinstance(value, str | None):
                value = value if isinstance(value, Value) else scalars.as_value(value)
                own, dtype = value.whole(), body.storage_type(value.dtype)
                is_new = own and own.data is None and own not in (*self._inputs, *results) and own.dtype is dtype
                results.append(own if own and is_new else body.copy(replace(value, label=("out",)), dtype))
        for tensor, value in updates.items():
            if any(read.tensor in updates and read.tensor is not tensor for read in value.sample()[1].reads):
                updates[tensor] = of_tensor(body.copy(value), value.dtype)
        for tensor, value in updates.items():
            if tensor is not None and value.whole() is not tensor:
                indices, term = value.sample()
                body.assign(terms.Read(tensor, tuple(index.poly for index in indices)), "=", term, indices)
        return results


_FAILED = object()


def _input_names(program: Any) -> dict[Node, str]:
    """An argument keeps its own name, where its node's is in lower case. A part of one has that of its node."""
    signature = program.module_call_graph[0].signature if program.module_call_graph else None
    placeholders = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    nodes = [node for node, spec in placeholders if spec.kind is InputKind.USER_INPUT]
    own: list[str] = [""] * len(nodes)
    if names := getattr(signature, "forward_arg_names", None):
        arguments = [argument for kind in program.call_spec.in_spec.children() for argument in kind.children()]
        own = [name * x.is_leaf() for name, x in zip(names, arguments, strict=True) for _ in range(x.num_leaves)]
    taken = set(own)
    return {node: name or fresh(node.name, taken) for node, name in zip(nodes, own, strict=True)}


def _readers(node: Node) -> list[Node]:
    """Those of its users that need its elements."""
    return [
        user
        for user in node.users
        if not scalars.is_scalar(user) or user.target is operator.getitem
        if not (user.target is torch.ops.aten.copy.default and user.args[1] is not node)
    ]


def _is_worth_storing(node: Node, value: Value) -> bool:
    """What several readers would repeat is stored, and so is what a module gives."""
    term, readers = value.sample()[1], _readers(node)
    if term.read is not None and len(term.reads) == 1:
        return False
    is_float = value.dtype.is_float and term.number is None
    if term.work > (_MAX_WORK if is_float else _MAX_REPEATED_WORK + _MAX_WORK * (len(readers) == 1)):
        return True
    calls = tuple(call for call in calls_of(node) if not call.is_primitive)
    leaves = any(user.op != "output" and calls_of(user)[: len(calls)] != calls for user in readers)
    return is_float and bool(term.reads) and (len(readers) > 1 or leaves)


def _label_of(node: Node) -> tuple[str, ...]:
    """A layer of `torch.nn` names what it makes. An operator's name follows that of the last layer in its module."""
    calls = calls_of(node)
    if "label" in node.meta or (calls and calls[-1].is_primitive):
        return node.meta.get("label") or calls[-1].path
    source, name = node, re.sub(r"^_|(_with_indices)?(_\d+)?$", "", node.name)
    while source.all_input_nodes and calls_of(source) == calls:
        source = max(source.all_input_nodes)
    inner = calls_of(source)
    path = (
        inner[-1].path
        if inner[:-1] == calls and inner and inner[-1].is_primitive and inner[-1].kind != "Dropout"
        else calls[-1].path
        if calls
        else ()
    )
    return (*path, name)


def _line_of(node: Node) -> str:
    """The innermost that is not PyTorch's own."""
    frames = re.findall(r'File "([^<].*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if Path(torch.__file__).parent not in Path(frame[0]).parents]
    return "{}:{}: ".format(*(own or frames)[-1]) if frames else ""
