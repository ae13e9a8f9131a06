"""Put statements in place of a function's body, or make a forward and a backward function of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.stages import stages_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import choice_of, copy_choices
from texpr_mlir.dialect.gradients import BACKWARD, FORWARD
from texpr_mlir.dialect.native import address_of
from texpr_mlir.dialect.ops import RequireOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Argument, Role, SizeAxis, arguments_of, set_signature
from texpr_mlir.dialect.traverse import clone_all, erase_unused
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.gradients.arguments import add_argument, keep_sizes, new_name
from texpr_mlir.transforms.gradients.deriving import derive
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, tensor_of
from texpr_mlir.transforms.gradients.keeping import Keeping
from texpr_mlir.transforms.gradients.pruning import finished, plain
from texpr_mlir.transforms.gradients.reading import HEADER, Reader
from texpr_mlir.transforms.gradients.statements import Cut, Let, Statement, declared_in, set_to, walk
from texpr_mlir.transforms.gradients.writing import Writer
from texpr_mlir.transforms.terms.algebra import Form, below


def rewrite(
    f: Formulas, function: func.FuncOp, reader: Reader, program: Sequence[Statement], results: Mapping[str, Tensor] = {}
) -> None:
    """With further `results`."""
    *old, end = function.entry_block
    header = [op for op in old if isinstance(op, HEADER)]
    kept = {address_of(op) for op in (*header, *slice_of([x for op in header for x in op.operands], lambda _: False))}
    buffers = {reader.tensors[value]: value for value in function.arguments if value in reader.tensors}
    added = {tensor: add_argument(function, name, Role.OUT, tensor.type) for name, tensor in results.items()}
    sizes = [own.size.detail for own in program if isinstance(own, Cut)]
    if stages := stages_of(function):
        buffers[found := f.tensor("found", stages.found.type.element_type, [])] = stages.found
        program = [set_to(f, found, own.value) if isinstance(own, Cut) else own for own in program]
    with ir.InsertionPoint(end):
        _write(f, program, buffers | added, {value: value for value in function.arguments}, added)
    for op in reversed(old):
        if address_of(op) not in kept:
            op.erase()
    erase_unused(function)
    keep_sizes(function, sizes)


def _write(
    f: Formulas,
    program: Sequence[Statement],
    buffers: Mapping[Tensor, ir.Value],
    values: Mapping[ir.Value, ir.Value],
    unshaped: Collection[Tensor],
) -> None:
    writer = Writer(f, buffers, values, top := ir.InsertionPoint(build.index(0).owner))
    for tensor in unshaped:
        extents = [writer.index(extent) for extent in tensor.extents]
        with top:
            build.shape(buffers[tensor], extents)
    writer.block(program)


def split(
    f: Formulas, function: func.FuncOp, reader: Reader, program: Sequence[Statement], keeping: Keeping
) -> list[Statement]:
    """Make the function give what the way back needs, and put that beside it. Gives the statements of both."""
    if choice_of(function, "staged"):
        raise error_at(
            function, "a `@differentiable` function cannot have shapes that depend on data", help="use `grad` in it"
        )
    arguments = arguments_of(function)
    named = {argument.name: reader.tensors[value] for argument, value in arguments if value in reader.tensors}
    outputs = [own.name for own, _ in arguments if own.role is Role.OUT and named[own.name].dtype.is_float]
    inputs, taken = reader.differentiable or {}, {argument.name for argument, _ in arguments}
    seeds = {f"d_{name}": f.shaped_as(named[name], f"d_{name}") for name in outputs}
    results = {f"d_{name}": f.shaped_as(tensor, f"d_{name}") for name, tensor in inputs.items()}
    if clashes := [name for name in (*seeds, *results) if name in taken]:
        raise error_at(function, f"`{clashes[0]}` is needed as the name of a gradient", help="rename it")
    given = {named[name]: f.element(seeds[f"d_{name}"]) for name in outputs}
    derived = derive(
        f, program, given, list(zip(inputs.values(), results.values(), strict=True)), named.values(), keeping
    )

    forward, backward = plain(f, derived.around(program)), finished(f, derived.backward, results.values())
    lets, needed = {own.tensor: own for own in forward if isinstance(own, Let)}, dict[Tensor, None]()
    backward = [*_declarations(backward, lets, needed), *backward]
    taken |= {*seeds, *results}
    saved = {new_name(f"saved_{tensor.name}", taken): tensor for tensor in needed if tensor in lets}
    for tensor in saved.values():
        if tensor.refusal or any(extent.has_data for extent in tensor.extents):
            raise tensor.refusal or error_at(
                function, f"the shape of `{tensor.name}` depends on data, so it cannot be saved"
            )
        tensor.is_value = False
    parameters = {name: tensor for name, tensor in named.items() if tensor in needed} | saved | seeds

    # A size that no parameter of the way back has is handed on as the shape of an empty tensor.
    scalars = _scalars_in(f, backward, [*parameters.values(), *results.values()])
    found = [value for own, value in arguments if own.role is Role.EXTENT and _origin(f, value, parameters.values())]
    if lost := [f.value(v) for own, v in arguments if own.role is Role.EXTENT and v in scalars and v not in found]:
        name = new_name("saved_sizes", taken)
        saved[name] = f.tensor(name, scalar_type(DType.U8), [f.constant(0), *lost])
        parameters = {own: t for own, t in parameters.items() if own not in seeds} | {name: saved[name]} | seeds
    _write_backward(f, function, backward, parameters, results, scalars)
    given_out = {lets[tensor] for tensor in saved.values() if tensor in lets}  # They are results now.
    forward = finished(f, [own for own in forward if own not in given_out], [*named.values(), *saved.values()])
    rewrite(f, function, reader, forward, saved)
    return [*map(Let, saved.values()), *forward, *backward]


def _declarations(
    block: Sequence[Statement], lets: Mapping[Tensor, Let], needed: dict[Tensor, None]
) -> list[Statement]:
    """The slices that a block takes from the forward pass. Adds the roots that it reads from there."""
    own, found = set(declared_in(block)), list[Statement]()
    for statement in walk(block):
        bases = [tensor_of(statement.tensor.window)] if isinstance(statement, Let) and statement.tensor.window else []
        for tensor in (tensor for tensor in (*statement.own_reads, *bases) if tensor not in own):
            if tensor.window is None:
                needed[tensor] = None
            else:
                slices = [*_declarations([lets[tensor]], lets, needed), lets[tensor]]
                found += [let for let in slices if let not in found]
    return found


def _scalars_in(f: Formulas, block: Sequence[Statement], tensors: Sequence[Tensor]) -> set[ir.Value]:
    terms = [*(term for own in walk(block) for term in own.terms), *(n for tensor in tensors for n in tensor.extents)]
    return {term.detail for term in below(terms) if term.kind is Form.VALUE}


def _origin(f: Formulas, size: ir.Value, tensors: Collection[Tensor]) -> tuple[Tensor, int, int] | None:
    """A dimension that is the size plus a constant."""
    for tensor in tensors:
        for axis, extent in enumerate(tensor.extents):
            if (offset := (f.poly(extent) - f.poly(f.value(size))).constant) is not None and offset >= 0:
                return tensor, axis, offset
    return None


def _write_backward(
    f: Formulas,
    forward: func.FuncOp,
    program: Sequence[Statement],
    parameters: Mapping[str, Tensor],
    results: Mapping[str, Tensor],
    scalars: Collection[ir.Value],
) -> None:
    """Its parameters are in the order of the forward function's, and of its results."""
    with ir.InsertionPoint.after(forward):
        function = func.FuncOp(forward.sym_name.value.removesuffix(FORWARD) + BACKWARD, ([], []))
    copy_choices(forward, function)
    block, values, buffers = function.add_entry_block(), dict[ir.Value, ir.Value](), dict[Tensor, ir.Value]()
    given = {argument.name: (argument, value) for argument, value in arguments_of(forward)}
    arguments = list[Argument]()
    for name in dict.fromkeys([*given, *parameters, *results]):
        if (tensor := parameters.get(name) or results.get(name)) is not None:
            buffers[tensor] = block.add_argument(tensor.type, function.location)
            arguments.append(Argument(name, Role.OUT if name in results else Role.IN))
        elif (value := given[name][1]) in scalars:
            values[value] = block.add_argument(value.type, function.location)
            arguments.append(given[name][0])
    for position, argument in enumerate(arguments):
        if argument.role is Role.EXTENT and (found := _origin(f, given[argument.name][1], parameters.values())):
            arguments[position] = replace(argument, origin=SizeAxis(buffers[found[0]].arg_number, *found[1:]))
    set_signature(function, arguments)
    with ir.InsertionPoint(block):
        for require in (op for op in forward.entry_block if isinstance(op, RequireOp)):
            steps = [*slice_of(require.operands, lambda _: False), require]
            if all(x in values for op in steps for x in op.operands if isinstance(x, ir.BlockArgument)):
                clone_all(steps, dict(values))
        _write(f, program, buffers, values, buffers)
        func.ReturnOp([])
    erase_unused(function)
