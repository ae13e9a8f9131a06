"""Translate a file's entry points into functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Diagnostic, Place
from texpr_mlir.dialect import build
from texpr_mlir.dialect.signature import Argument, Role, SizeAxis, spelt_strides
from texpr_mlir.dialect.types import dtype_of, index_type, scalar_type
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder import tensors
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.inference import Inference
from texpr_mlir.frontend.builder.numbers import converted
from texpr_mlir.frontend.builder.scalars import Computed, Constant, Scalar, Symbolic, known_number
from texpr_mlir.frontend.builder.symbols import Source
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions, names, parameters, results, statements, strides
from texpr_mlir.frontend.translate.frame import AlreadyReported, Build, Frame, TooManyErrors
from texpr_mlir.frontend.translate.invariance import mark_rows
from texpr_mlir.frontend.translate.marks import Marks
from texpr_mlir.frontend.translate.program import TYPES, Program
from texpr_mlir.frontend.wording import error

_BUILDS = 16  # Types only widen, and one build carries a change through all that follows it, so two or three do.


def translate(program: Program, functions: Sequence[tree.Function], start: Place) -> None:
    """Add a function for each of `functions` at the current insertion point, or raise all the faults found."""
    faults = _check_settings(program, start)
    failed = bool(faults)
    for function in functions:
        if len(faults) < limits.ERRORS:
            attempt = _entry_point(program, function)
            if attempt.failures and (resized := _with_strides_as_sizes(function)):
                attempt.b.function.erase()
                attempt = _entry_point(program, resized)
            faults += attempt.diagnostics.values()
            failed |= attempt.failures > 0
    if failed:
        raise CompileError(_in_order(faults))


def _with_strides_as_sizes(function: tree.Function) -> tree.Function | None:
    """Tensor Comprehensions has no `size`: it passes a stride as an `int`, and shapes then depend on that."""
    if not function.is_def:
        return None
    tensor_names = {p.name for p in (*function.parameters, *function.results) if p.type is None or p.dimensions}
    tensor_names |= {node.name for node in tree.descendants(function) if isinstance(node, tree.Assignment)}
    in_indices = {
        inner.text
        for node in tree.descendants(function)
        if isinstance(node, tree.Range | tree.Type) or (isinstance(node, tree.Call) and node.name in tensor_names)
        for inner in tree.descendants(node)
        if isinstance(inner, tree.Name)
    }

    def resized(parameter: tree.Parameter) -> tree.Parameter:
        element = parameter.type.element if parameter.type and parameter.dimensions is None else None
        if element is None or parameter.name not in in_indices or TYPES.get(element.text, DType.F32).is_float:
            return parameter
        return replace(parameter, type=tree.Type(element.place, tree.Name(element.place, "size"), None))

    header = tuple(map(resized, function.parameters))
    return None if header == function.parameters else replace(function, parameters=header)


def _in_order(faults: Iterable[Diagnostic]) -> list[Diagnostic]:
    """A fault in a function that several others call is reported once."""
    unique: dict[tuple[Place | None, str], Diagnostic] = {}
    for fault in faults:
        unique.setdefault((fault.place, fault.message), fault)
    ordered = sorted(
        unique.values(), key=lambda fault: (fault.place.line, fault.place.column) if fault.place else (0, 0)
    )
    return ordered[: limits.ERRORS]


def _attempt(program: Program, b: Emitter, action: Callable[[Build], None]) -> Build:
    attempt = Build(program, b)
    try:
        with b.at(b.place), b.inside(b.body):
            action(attempt)
    except TooManyErrors:
        attempt.failures += 1
    return attempt


def _check_settings(program: Program, start: Place) -> list[Diagnostic]:
    """Work out every const, used or not, in a function that is then thrown away."""

    def check(attempt: Build) -> None:
        f = Frame(attempt)
        for name, node in (pair for pair in program.settings.items() if pair[0] in program.own):
            with f.recovering(), f.b.at(node.place):
                names.find(f, name)

    attempt = _attempt(program, Emitter("consts", start, Inference()), check)
    attempt.b.function.erase()
    return list(attempt.diagnostics.values())


def _entry_point(program: Program, function: tree.Function) -> Build:
    def translate_function(attempt: Build) -> None:
        f = Frame(attempt, function)
        with f.recovering():
            f.results = results.Results(f, function, _header(f, function))
            marks = Marks(f, function)
            marks.raw("schedule")
            if not f.b.verbatim and (mark := marks.raw("invariant")):
                mark_rows(f, function, mark)
            with marks.hinting():
                marks.attach(f.b.function, "a function")
                statements.function_body(f, function)

    inference = Inference()
    for _ in range(_BUILDS):
        emitter = Emitter(function.name, function.place, inference, verbatim=function.has_mark("schedule"))
        attempt = _attempt(program, emitter, translate_function)
        if inference.needs_another_build():
            attempt.b.function.erase()
            continue
        if not attempt.failures:
            attempt.b.finish()
        return attempt
    raise error(function.place, f"the types in `{function.name}` do not settle", help="give its variables types")


def _header(f: Frame, function: tree.Function) -> list[ir.Value]:
    """Add the function's arguments and bind its parameters and sizes. Gives the arguments that are results."""
    b = f.b
    parameters.check_names(function)
    weights = {p.name for p in function.parameters if any(map(_is_weight, p.marks))}
    unmarked = (replace(p, marks=tuple(filterfalse(_is_weight, p.marks))) for p in function.parameters)
    function, own_strides = strides.with_own_strides(f, replace(function, parameters=tuple(unmarked)))
    laid_out = {parameter: storage for parameter in function.parameters if (storage := strides.storage_of(parameter))}
    function = replace(
        function, parameters=tuple(laid_out[p].holder if p in laid_out else p for p in function.parameters)
    )
    sizes = f.program.size_names(function.parameters)
    dynamic = [name for name in sizes if name not in f.program.defines]
    for name, node in sizes.items():
        with b.at(node.place):
            f.bind(name, _size(f, name, Role.EXTENT), "a size")

    failures = f.build.failures
    buffers: dict[tree.Parameter, ir.Value] = {}
    for parameter in function.parameters:
        with f.recovering([parameter.name]), b.at(parameter.place):
            if parameter.name in weights and (
                parameter.dimensions is None or f.program.size_names([parameter]).keys() & dynamic
            ):
                raise b.error(
                    "a weight must be a tensor of a fixed shape", help="write its extents, or fix them with `-D`"
                )
            if parameter.dimensions is None:
                f.bind(parameter.name, _scalar_parameter(f, parameter), "a parameter")
            else:  # Its type comes later, as its shape may use a `size` parameter that follows it.
                role = Role.MUT if parameter.is_mut else Role.IN
                buffers[parameter] = b.add_argument(
                    Argument(parameter.name, role, is_weight=parameter.name in weights), index_type()
                )
    for parameter, buffer in buffers.items():
        with f.recovering([parameter.name]), b.at(parameter.place):
            _tensor_parameter(f, parameter, buffer)
            if parameter.name in own_strides:
                _give_strides(f, buffer, own_strides[parameter.name])
    for parameter, storage in laid_out.items() if f.build.failures == failures else ():
        with f.recovering([parameter.name]), b.at(parameter.place):
            _check_sizes_known(f, parameter)
            array = f.scopes[0][parameter.name].value
            assert isinstance(array, tensors.Tensor)
            f.bind(parameter.name, strides.seen_through(f, array, parameter, storage.order), "a parameter")
    if f.build.failures > failures:
        raise AlreadyReported

    for position, (name, found) in enumerate(parameters.find_sizes(f, function, dynamic).items()):
        origin = SizeAxis(ir.BlockArgument(buffers[found.parameter]).arg_number, found.dimension, found.offset)
        b.set_argument(position, Argument(name, Role.EXTENT, origin))
    return [_result_argument(f, function, result) for result in function.results]


def _give_strides(f: Frame, buffer: ir.Value, nodes: Sequence[tree.Node]) -> None:
    argument = f.b.arguments[position := ir.BlockArgument(buffer).arg_number]
    if argument.is_weight or dtype_of(buffer.type).is_packed:
        raise f.b.error("neither a weight nor a tensor of four bits can have strides of its own")
    f.b.set_argument(position, replace(argument, strides=spelt_strides([strides.value_of(f, n) for n in nodes])))


def _is_weight(mark: tree.Mark) -> bool:
    return mark.name == "weight" and not mark.arguments


def _check_sizes_known(f: Frame, parameter: tree.Parameter) -> None:
    for name, node in f.program.size_names([parameter]).items():
        if not f.defines(name):
            message = f"the size `{name}` is not in the shape of the array that holds `{parameter.name}`"
            raise error(node.place, message, help=f"pass it as a parameter: `{name}: size`")


def _size(f: Frame, name: str, role: Role) -> Scalar:
    if name not in f.program.defines:
        value = f.b.add_argument(Argument(name, role), index_type())
        return Symbolic(f.b.algebra.leaf(Source.SIZE, name, value, least=0).poly)
    given = f.program.defines[name]
    number = None if isinstance(given, DType) else known_number(given)
    if not isinstance(number, int) or not 0 <= number <= limits.EXTENT:
        raise f.b.error(f"`-D` must give the size `{name}` an integer from 0 to 2^{limits.EXTENT.bit_length() - 1}")
    return Symbolic(Poly(number))


def _scalar_parameter(f: Frame, parameter: tree.Parameter) -> Scalar:
    name = parameter.name
    if parameter.is_mut:
        raise f.b.error(f"the scalar `{name}` is passed by value, so it cannot be `mut`", help="give it rank 0: `[]`")
    if parameter.is_size:
        return _size(f, name, Role.SIZE)
    dtype = names.element_type(f, parameter.type) or f.program.dtype
    if name not in f.program.defines:
        return Computed(f.b.add_argument(Argument(name, Role.IN), scalar_type(dtype)), dtype)
    given = f.program.defines[name]
    number = None if isinstance(given, DType) else known_number(given)
    if number is None or not (dtype.is_float or (isinstance(number, int) and converted(number, dtype) == number)):
        raise f.b.error(f"`-D` must give the parameter `{name}` a value that fits `{dtype}`")
    return Constant(converted(number, dtype), dtype)


def _tensor_parameter(f: Frame, parameter: tree.Parameter, buffer: ir.Value) -> None:
    b, name = f.b, parameter.name
    dtype = names.element_type(f, parameter.type) or f.program.dtype
    extents = expressions.shape(f, parameter.dimensions or ())
    results.check_shape(f, extents, name)
    buffer.set_type(tensors.memref(b, extents, dtype, name))
    dimensions = [b.index(extent) for extent in extents]
    with b.among_sizes():
        build.shape(buffer, dimensions)
    tensor = tensors.whole(b, tensors.Storage(buffer, dtype), extents, name)
    f.bind(name, replace(tensor, is_writable=parameter.is_mut), "a parameter")


def _result_argument(f: Frame, function: tree.Function, result: tree.Parameter) -> ir.Value:
    with f.b.at(result.place):
        if not result.name and result.label == "out" and len(function.results) > 1:
            raise f.b.error("the results of an entry point need names", help="write them as `(y: [N], z: [N])`")
        if f.local(result.name) is not None:
            raise f.b.error(f"`{result.name}` is already the name of a size")
        if not result.name and any(parameter.name == result.label for parameter in function.parameters):
            hint = "name the result, as in `: (y: [N])`"
            raise f.b.error("a result with no name is called `out`, and so is a parameter", help=hint)
        if other := next((mark for mark in result.marks if mark.name != "as" or len(mark.arguments) != 1), None):
            hint = "for a layout, pass the tensor as a `mut` parameter"
            raise error(other.place, "the braces after a result take only `as = NAME`", help=hint)
        outside = next((tree.spell(a) for mark in result.marks if mark.name == "as" for a in mark.arguments), None)
        return f.b.add_argument(Argument(outside or result.name or result.label, Role.OUT), index_type())
