"""Translate `name(...)`: a read, a call to a function of the file, a conversion, a built-in or a named op."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import AliasOp, AlignedOp, Kind, defining_op
from texpr_mlir.dialect.specs import SPECS
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.frontend.builder import arithmetic, elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Elementwise, Value
from texpr_mlir.frontend.builder.scalars import TRUE, Scalar, Symbolic
from texpr_mlir.frontend.builder.symbols import Source
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions, gradients, inlining, instructions, names, sorting, subscripts
from texpr_mlir.frontend.translate.builtins import BUILTINS, OWN
from texpr_mlir.frontend.translate.frame import FAULTY, AlreadyReported, Frame
from texpr_mlir.frontend.translate.program import TYPES, unqualified
from texpr_mlir.frontend.translate.statics import FunctionName
from texpr_mlir.frontend.wording import counted, error

_SPECIAL = ("pad", "bitcast", "cumsum", "aligned", "sort", "argsort", "topk", "grad", "stop_grad")


def is_read(f: Frame, name: str) -> bool:
    """Whether `name(...)` has indices in its brackets. An unknown name counts, so that only it is reported."""
    binding = f.local(name)
    if binding is FAULTY or (binding is not None and isinstance(binding.value, Tensor) and binding.value.extents):
        return True
    if _function_passed_as(f, name) or (binding is None and name.startswith(("cuda.", "texpr."))):
        return False
    if name in f.program.functions or name in f.program.externs:
        return binding is not None
    if _is_named_op(f, name):
        return False
    return name not in BUILTINS and name not in _SPECIAL and names.type_named(f, name) is None


def _function_passed_as(f: Frame, name: str) -> FunctionName | None:
    """The function that a parameter or a const stands for."""
    binding = f.local(name) or (names.find(f, name) if name in f.program.settings else None)
    return binding.value if binding and isinstance(binding.value, FunctionName) else None


def mut_positions(f: Frame, name: str) -> list[int]:
    """Of the arguments that a call by this name may write."""
    passed = None if f.local(name) is FAULTY else _function_passed_as(f, name)
    item = passed.item if passed else None if f.local(name) else f.program.functions.get(name)
    return (
        [n for n, parameter in enumerate(item.parameters) if parameter.is_mut]
        if isinstance(item, tree.Function)
        else []
    )


def _is_named_op(f: Frame, name: str) -> bool:
    """Anything else of the name hides the op, a built-in included. Only a built-in hides `texpr.name`."""
    own = unqualified(name)
    if own not in SPECS or own in BUILTINS or own in _SPECIAL or own in TYPES:
        return False
    return own != name or not (f.defines(name) or (f.results and f.results.awaits(name)))


def is_builtin(f: Frame, name: str, builtin: str) -> bool:
    """Whether `name` is this built-in here, since nothing hides it."""
    return (
        unqualified(name) == builtin and not f.defines(name) and name not in {*f.program.functions, *f.program.externs}
    )


def is_on_scalars(f: Frame, node: tree.Call) -> bool:
    """Whether the call applies element by element."""
    if callee := callee_of(f, node):
        return inlining.is_on_scalars(callee)
    return unqualified(node.name) not in ("pad", "cumsum", "grad", *sorting.NAMES) and not _is_named_op(f, node.name)


def callee_of(f: Frame, node: tree.Node) -> tree.Function | None:
    """The function of the file that `node` calls, if it is such a call."""
    if not isinstance(node, tree.Call):
        return None
    own = names.function_named(f, node.name if f.local(node.name) is None else "", node)
    return item if isinstance(item := (_function_passed_as(f, node.name) or own).item, tree.Function) else None


def call(f: Frame, node: tree.Call) -> Value:
    name = node.name
    if f.local(name) is FAULTY:
        raise AlreadyReported
    if passed := _function_passed_as(f, name):
        name = passed.name
    elif is_read(f, name) or (f.local(name) is not None and not node.arguments):
        if not f.defines(name):
            raise names.unknown(f, name, node, [*f.program.functions, *OWN, *_SPECIAL, *TYPES, *SPECS])
        base = expressions.reference(f, tree.Name(node.place, name))
        if not isinstance(base, Tensor) and not all(isinstance(item, tree.Dots) for item in node.arguments):
            raise f.b.error(f"`{name}` is a scalar, so it takes no indices", help="to multiply, write `*`")
        return subscripts.select(f, base, node.arguments)
    if isinstance(callee := (passed or names.function_named(f, name, node)).item, tree.Function):
        return _only(f, name, inlining.inline(f, node, callee))
    if callee is not None or name.startswith("cuda."):
        return instructions.value_of(f, replace(node, name=name), callee)
    if _is_named_op(f, name):
        from texpr_mlir.frontend.translate import named_ops  # Most programs start faster without it.

        return named_ops.call(f, node, SPECS[unqualified(name)])
    if unqualified(name) in sorting.NAMES:
        return _only(f, name, sorting.results_of(f, node))
    if unqualified(name) == "grad":
        return _only(f, name, gradients.results_of(f, node))
    if unqualified(name) == "stop_grad":
        return gradients.stop_grad(f, node)
    if unqualified(name) in _SPECIAL:
        return {"pad": _pad, "bitcast": _bitcast, "cumsum": _cumsum, "aligned": _aligned}[unqualified(name)](f, node)
    if unqualified(name) in BUILTINS and (passed or name not in f.program.settings):
        builtin = BUILTINS[unqualified(name)]
        check_arity(node, builtin.arity, or_more=builtin.takes_more)
        return _lifted(f, node.arguments, lambda *operands: builtin.function(f.b, *operands))
    dtype = names.dtype_of(f, tree.Name(node.place, name))
    check_arity(node, 1)
    return _lifted(f, node.arguments, lambda operand: arithmetic.cast(f.b, operand, dtype))


def several(f: Frame, nodes: Sequence[tree.Node]) -> list[Value]:
    """The values of a list, or all the results of a lone call."""
    if len(nodes) == 1 and isinstance(node := nodes[0], tree.Call) and is_builtin(f, node.name, "grad"):
        with f.b.at(node.place):
            return gradients.results_of(f, node)
    return expressions.several(f, nodes)


def _only(f: Frame, name: str, results: list[Value]) -> Value:
    if len(results) != 1:
        hint = f"take them with `let (a, b) = {name}(...)`" if results else None
        raise f.b.error(f"expected one value, but `{name}` has {counted(len(results), 'result')}", help=hint)
    return results[0]


def check_arity(node: tree.Call, arity: int, *, or_more: bool = False) -> None:
    count = len(node.arguments)
    if count < arity or (count > arity and not or_more):
        takes = f"{'at least ' * or_more}{counted(arity, 'argument')}"
        hint = f"to reduce over an index, write `{node.name}=!`" if or_more else None
        raise error(node.place, f"`{node.name}` takes {takes}, but is given {count}", help=hint)


def _lifted(f: Frame, arguments: tuple[tree.Node, ...], function: Callable[..., Scalar]) -> Value:
    operands = [expressions.evaluate(f, argument) for argument in arguments]
    return elementwise.lift(f.b, operands, lambda thunks: function(*(thunk() for thunk in thunks)))


def is_edge(f: Frame, node: tree.Node) -> bool:
    return isinstance(node, tree.Name) and node.text == "edge" and not f.defines("edge")


def _pad(f: Frame, node: tree.Call) -> Value:
    check_arity(node, 2)
    read, outside = node.arguments
    tensor = expressions.reference(f, read)
    if not isinstance(tensor, Tensor):
        raise error(read.place, "`pad` takes a read of a tensor first, as in `pad(x(i - 1), 0)`")
    value = None if is_edge(f, outside) else expressions.scalar(f, outside, "a pad value")
    if tensor.extents:
        return Elementwise(tensor.extents, lambda indices: tensors.read_padded(f.b, tensor, indices, value))
    return tensors.read_padded(f.b, tensor, (), value)


def _bitcast(f: Frame, node: tree.Call) -> Value:
    check_arity(node, 2)
    dtype = names.dtype_of(f, node.arguments[1])
    return _lifted(f, node.arguments[:1], lambda operand: arithmetic.bitcast(f.b, operand, dtype))


def _cumsum(f: Frame, node: tree.Call) -> Value:
    check_arity(node, 1)
    return elementwise.cumsum(f.b, expressions.evaluate(f, node.arguments[0]))


def _aligned(f: Frame, node: tree.Call) -> Value:
    """`aligned(16, a, b)`"""
    check_arity(node, 2, or_more=True)
    size_bytes = names.count_of(f, node.arguments[0], "`aligned`")
    if size_bytes.bit_count() != 1:
        raise error(node.arguments[0].place, "an alignment is a power of two")

    def test(buffer: ir.Value) -> ir.Value:
        return AlignedOp(scalar_type(DType.BOOL), buffer, size_bytes).result

    holds: Scalar = TRUE
    for argument in node.arguments[1:]:
        tensor = expressions.reference(f, argument)
        buffer = tensor.buffer if isinstance(tensor, Tensor) and tensor.is_whole else None
        if buffer is not None and (own := f.b.argument_name(buffer)):
            fact = f.b.device_fact(f"aligned({size_bytes}, {own})", partial(test, buffer))
        elif buffer is not None and isinstance(alias := defining_op(buffer), AliasOp):
            with ir.InsertionPoint.after(alias):
                fact = f.b.algebra.leaf(Source.ALIAS, tree.spell(node), test(buffer), least=0).poly
        else:
            raise error(argument.place, "`aligned` takes whole parameters, results and aliases")
        holds = arithmetic.logical(f.b, Kind.AND, holds, Symbolic(fact, DType.BOOL))
    return holds
