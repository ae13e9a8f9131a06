"""Inline a call: bind the callee's parameters and sizes to the arguments, and translate its body in place."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder import arithmetic, elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.scalars import Constant, Scalar, Symbolic
from texpr_mlir.frontend.builder.shapes import make_equal
from texpr_mlir.frontend.builder.symbols import is_at_least, is_uniform, spell, spell_shape
from texpr_mlir.frontend.builder.tensors import Storage, Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions, names, parameters, results, statements
from texpr_mlir.frontend.translate.frame import AlreadyReported, Frame
from texpr_mlir.frontend.translate.marks import Marks
from texpr_mlir.frontend.translate.statics import Static


def inline(caller: Frame, node: tree.Call, callee: tree.Function) -> list[Value]:
    b = caller.b
    if caller.function is None:
        raise b.error(f"a const cannot call `{callee.name}`", "it can use only operators and built-ins")
    caller.build.calls += 1
    # `call_graph.py` cannot follow a function that is passed as an argument.
    if len(caller.calls) >= limits.NESTING or caller.build.calls > limits.INLINED_NODES:
        reason = "every call is inlined, so recursion would never end"
        raise b.error(f"calls of `{callee.name}` go on past the limits", reason, help="use a loop")
    calls.check_arity(node, len(callee.parameters))
    parameters.check_names(callee)
    with caller.extent_rules(False):
        given = [_argument(caller, *pair) for pair in zip(callee.parameters, node.arguments, strict=True)]
    values = [value for value in given if not isinstance(value, Static)]
    if is_on_scalars(callee) and any(map(elementwise.extents_of, values)):

        def element(operands: list[Callable[[], Scalar]]) -> Scalar:
            [result] = expand(caller, node, callee, [operand() for operand in operands])
            return elementwise.element_of(b, result, ())

        return [elementwise.lift(b, values, element)]
    return expand(caller, node, callee, given)


def is_on_scalars(callee: tree.Function) -> bool:
    """Such a function applies element by element, as a built-in does."""
    header = (*callee.parameters, *callee.results)
    return len(callee.results) == 1 and all(p.type and not p.dimensions and not p.is_mut for p in header)


def expand(caller: Frame, node: tree.Call, callee: tree.Function, values: Sequence[Value | Static]) -> list[Value]:
    b, f = caller.b, Frame(caller.build, callee, (*caller.calls, node))
    written = [v.storage for p, v in zip(callee.parameters, values, strict=True) if p.is_mut and isinstance(v, Tensor)]
    for parameter, argument, value in zip(callee.parameters, node.arguments, values, strict=True):
        with b.at(argument.place):
            passed = value if isinstance(value, Static) else _passed(f, parameter, value, written)
            f.bind(parameter.name, passed, "a parameter")
    _bind_sizes(f, callee, node)

    if written and b.fragments:  # In a comprehension, it runs again after its own writes.
        b.note_memory(changes=True)
    failures, instructions, version = caller.build.failures, caller.build.instructions, b.memory_version
    fragment = b.new_fragment() if b.fragments else None
    if fragment is None:
        given = _body(f, callee)
    else:  # The callee's reads can overlap what the statement around the call writes, but give it no ranges.
        with b.extending(fragment):
            given = _body(f, callee)
        b.paste(fragment)
        for access in fragment.accesses:
            tensors.note_access(b, replace(access, gives_ranges=False))
    if caller.build.failures > failures:
        raise AlreadyReported
    if b.is_ragged and not written and caller.build.instructions == instructions:
        b.memory_version = version  # The bounds of a slice are then the same reads before the call and after it.
    return [replace(value, place=node.place) if isinstance(value, Tensor) else value for value in given]


def _body(f: Frame, callee: tree.Function) -> list[Value]:
    with f.recovering():
        f.results = results.Results(f, callee, arguments=None)
        marks = Marks(f, callee)
        for name in ("tf32", "fast_accum"):  # It is the entry point's that count.
            marks.take(name)
        marks.raw("invariant")
        with marks.hinting():
            marks.attach(None, "a plain `fn`")
            return statements.function_body(f, callee)
    return []


def _argument(caller: Frame, parameter: tree.Parameter, node: tree.Node) -> Value | Static:
    if parameter.type is None and not parameter.is_mut and (static := names.static_of(caller, node)):
        return static
    if not parameter.is_mut:
        return expressions.evaluate(caller, node)
    value = expressions.reference(caller, node)
    if not isinstance(value, Tensor) or not value.is_writable:
        with caller.b.at(node.place):
            what = f"`{value.name}` is read-only" if isinstance(value, Tensor) else "this is only a value"
            raise caller.b.error(f"the parameter `{parameter.name}` is `mut`, but {what}")
    return value


def _passed(f: Frame, parameter: tree.Parameter, value: Value, written: Sequence[Storage]) -> Scalar | Tensor:
    b, name = f.b, parameter.name
    what = f"the argument for `{name}`"
    if parameter.is_size:
        return Symbolic(arithmetic.as_index(b, elementwise.as_scalar(b, value, what), what, name))
    dtype = names.element_type(f, parameter.type)
    if parameter.is_mut:
        assert isinstance(value, Tensor)
        if parameter.dimensions is None and parameter.type and value.extents:
            elementwise.as_scalar(b, value, what)
        if dtype is not None:
            tensors.note_assignment(b, value, Constant(0, dtype))
        if dtype not in (None, value.dtype):
            raise b.error(f"the `mut` parameter `{name}` holds `{dtype}`, but `{value.name}` holds `{value.dtype}`")
        return replace(tensors.as_window(b, value), is_temporary=False)
    if not elementwise.extents_of(value) or (parameter.type and parameter.dimensions is None):
        scalar = elementwise.as_scalar(b, value, what)
        return arithmetic.settled(b, scalar) if dtype is None else arithmetic.stored(b, scalar, dtype)
    # A read-only parameter keeps the values that it had at the call, whatever is written through a `mut` one.
    if not isinstance(value, Tensor) or dtype not in (None, value.dtype) or value.storage in written:
        value = elementwise.in_new_tensor(b, value, name, dtype)
    return replace(tensors.as_window(b, value), is_writable=False, is_temporary=False)


def _actual_extents(f: Frame, parameter: tree.Parameter) -> tuple[Poly, ...]:
    value = f.scopes[0][parameter.name].value
    return value.extents if isinstance(value, Tensor) else ()


def _bind_sizes(f: Frame, callee: tree.Function, node: tree.Call) -> None:
    b = f.b
    shaped = {
        p: argument for p, argument in zip(callee.parameters, node.arguments, strict=True) if p.dimensions is not None
    }
    for parameter, argument in shaped.items():
        with b.at(argument.place):
            _check_rank(f, parameter)
    for name, found in parameters.find_sizes(f, callee, f.program.size_names(callee.parameters)).items():
        dimensions, actual = found.parameter.dimensions or (), _actual_extents(f, found.parameter)
        after_dots = any(isinstance(dimension, tree.Dots) for dimension in dimensions[: found.dimension])
        size = actual[found.dimension - len(dimensions) if after_dots else found.dimension] - found.offset
        if not is_at_least(size, 0) and is_uniform(size):
            with b.at(shaped[found.parameter].place):
                if size.constant is not None:
                    raise b.error(f"{_mismatch(f, found.parameter)}, which would make `{name}` negative")
                b.require(b.algebra.apply(Kind.GE, size, Poly(0)), f"{spell(size + found.offset)} >= {found.offset}")
        f.bind(name, Symbolic(size), "a size")
    for parameter, argument in shaped.items():
        expected, actual = expressions.shape(f, parameter.dimensions or ()), _actual_extents(f, parameter)
        if tuple(expected) == actual:
            continue
        with b.at(argument.place):
            message, note = _mismatch(f, parameter), f"with the other arguments, that is {spell_shape(expected)}"
            if len(expected) != len(actual):
                raise b.error(message, note)
            for one, other in zip(expected, actual, strict=True):
                make_equal(b, one, other, message, note)


def _mismatch(f: Frame, parameter: tree.Parameter) -> str:
    assert f.function is not None
    declared, actual = ", ".join(map(tree.spell, parameter.dimensions or ())), _actual_extents(f, parameter)
    found = f"has shape {spell_shape(actual)}" if actual else "is a scalar"
    return f"`{f.function.name}` takes `{parameter.name}: [{declared}]`, but this argument {found}"


def _check_rank(f: Frame, parameter: tree.Parameter) -> None:
    """Also finds what `...` stands for."""
    dimensions, actual = parameter.dimensions or (), _actual_extents(f, parameter)
    dots = [at for at, node in enumerate(dimensions) if isinstance(node, tree.Dots)]
    spare = len(actual) - len(dimensions) + len(dots)
    if len(dots) > 1:
        raise f.b.error(f"the shape of `{parameter.name}` has more than one `...`")
    if spare < 0 or (spare and not dots):
        raise f.b.error(_mismatch(f, parameter))
    if dots and f.leading_extents is None:
        f.leading_extents = actual[dots[0] : dots[0] + spare]
