"""Translate `cuda.NAME(...)`, `ptx(...)` and calls to `extern` functions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.hints import hinted
from texpr_mlir.dialect.instructions import (
    BARRIERS,
    EXTERN_PREFIX,
    INSTRUCTIONS,
    PRINTF,
    PTX,
    Takes,
    build_instruction,
    only_computes,
)
from texpr_mlir.dialect.ops import BarrierOp, ExitOp, RegistersOp
from texpr_mlir.dialect.types import dtype_of, scalar_type
from texpr_mlir.frontend.builder import arithmetic, elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Value
from texpr_mlir.frontend.builder.scalars import Computed, Scalar, adapts
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions, gradients, names
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.statics import Word
from texpr_mlir.frontend.wording import counted, error, suggestion

_CONVERSION = re.compile(r"%(?:%|([-+ #0]*\d{0,3}(?:\.\d{1,2})?)(?:hh|h|ll|l)?([diuxXoeEfgG]))|%")
_MAX_PRINTED = 32  # CUDA C++ Programming Guide, "Formatted Output".


def is_instruction(f: Frame, node: tree.Node) -> bool:
    if isinstance(node, tree.Call):
        return f.local(node.name) is None and (node.name.startswith("cuda.") or node.name in f.program.externs)
    return isinstance(node, tree.InlinePtx)


def value_of(f: Frame, node: tree.Call | tree.InlinePtx, extern: tree.Extern | None = None) -> Value:
    if (value := carry_out(f, node, extern)) is None:
        is_ptx = isinstance(node, tree.InlinePtx)
        hint = 'give the type of `$0`: `ptx("...", x): f32`' if is_ptx else None
        raise f.b.error(f"`{PTX if isinstance(node, tree.InlinePtx) else node.name}` gives no value here", help=hint)
    return value


def carry_out(f: Frame, node: tree.Call | tree.InlinePtx, extern: tree.Extern | None = None) -> Value | None:
    if f.function is None:
        raise f.b.error("a const cannot use an instruction")
    f.build.instructions += 1
    if isinstance(node, tree.InlinePtx):
        return _inline_ptx(f, node)
    if isinstance(item := extern or names.function_named(f, node.name, node).item, tree.Extern):
        return _extern(f, node, item)
    name = node.name.removeprefix("cuda.")
    if name in INSTRUCTIONS:
        return _builtin(f, node, name)
    if name in BARRIERS:
        proxy = [tree.spell(argument) for argument in node.arguments] == ["proxy"]
        calls.check_arity(node, int(proxy))
        hinted(BarrierOp(proxy=proxy, scope_id=BARRIERS[name]))
    elif name == "registers":
        calls.check_arity(node, 1)
        if (count := names.count_of(f, node.arguments[0], "`cuda.registers`")) not in range(24, 257, 8):
            raise f.b.error(f"a budget of registers is a multiple of 8 from 24 to 256, not {count}")
        RegistersOp(count)
    elif name == "retire":
        calls.check_arity(node, 0)
        ExitOp()
    elif name == PRINTF:
        _printf(f, node)
    else:
        known = [f"cuda.{other}" for other in (*INSTRUCTIONS, *BARRIERS, "registers", "retire", PRINTF)]
        raise f.b.error(f"there is no instruction `{node.name}`", help=suggestion(node.name, known))
    f.b.note_memory(changes=True)
    return None


def _emit(
    f: Frame,
    name: str,
    inputs: Sequence[ir.Value],
    dtype: DType | None,
    *,
    text: str | None = None,
    pure: bool = False,
    writes: Sequence[int] = (),
) -> Scalar | None:
    op = build_instruction(name, inputs, dtype and scalar_type(dtype), text=text, pure=pure, writes=writes)
    if not pure:
        f.b.note_memory(changes=True)
    return None if dtype is None else Computed(op.output, dtype)


def _buffer(f: Frame, node: tree.Node, takes: Takes, taker: str) -> ir.Value:
    tensor = expressions.reference(f, node)
    is_element = takes not in (Takes.SOURCE, Takes.TARGET, Takes.TILE)
    if (
        not isinstance(tensor, Tensor)
        or (takes.is_written and not tensor.is_writable)
        or (is_element and tensor.extents)
    ):
        raise error(node.place, f"`{taker}` takes {takes.value} here")
    return _address(f, tensor)


def _address(f: Frame, tensor: Tensor) -> ir.Value:
    tensor.storage.is_used = True
    return tensors.as_window(f.b, tensor).buffer


def _converted(f: Frame, scalar: Scalar, dtype: DType | None) -> ir.Value:
    b = f.b
    if dtype is None and adapts(scalar) and scalar.dtype.is_float:  # An instruction takes Python's floats as `f32`.
        dtype = DType.F32
    return arithmetic.emit(b, arithmetic.settled(b, scalar) if dtype is None else arithmetic.stored(b, scalar, dtype))


def _builtin(f: Frame, node: tree.Call, name: str) -> Scalar | None:
    instruction, inputs = INSTRUCTIONS[name], list[ir.Value]()
    if name.startswith("reduce_") and len(node.arguments) == 2:  # The threads of a group are neighbours by default.
        node = replace(node, arguments=(*node.arguments, tree.Number(node.place, 1)))
    calls.check_arity(node, len(instruction.takes))
    dtype = None  # Of its values.
    for takes, argument in zip(instruction.takes, node.arguments, strict=True):
        if takes.is_buffer:
            inputs.append(_buffer(f, argument, takes, node.name))
        elif takes is Takes.INDEX:
            inputs.append(f.b.value(expressions.index(f, argument, f"an operand of `{node.name}`")))
        else:
            wanted = {Takes.VALUE: dtype, Takes.BOOL: DType.BOOL}.get(takes, DType.I32)
            inputs.append(_converted(f, expressions.scalar(f, argument, f"an operand of `{node.name}`"), wanted))
        dtype = dtype_of(inputs[-1].type) if takes in (Takes.ELEMENT, Takes.VALUE) else dtype
    writes = [position for position, takes in enumerate(instruction.takes) if takes.is_written]
    gives = instruction.gives
    return _emit(f, name, inputs, dtype if isinstance(gives, Takes) else gives, writes=writes)


def _template(f: Frame, arguments: Sequence[tree.Node], taker: str) -> str:
    word = names.static_of(f, arguments[0]) if arguments else None
    if not isinstance(word, Word) or "\0" in word.text:
        raise f.b.error(f"`{taker}` takes a string first")
    return word.text


def _printf(f: Frame, node: tree.Call) -> None:
    """Each conversion decides the type that its argument is passed in, so C's length modifiers are not needed."""
    text, arguments = _template(f, node.arguments, node.name), node.arguments[1:]
    conversions = [found for found in _CONVERSION.finditer(text) if found[0] != "%%"]
    if any(found[2] is None for found in conversions):
        raise error(node.arguments[0].place, "`cuda.printf` takes the conversions `%d %i %u %x %o %e %f %g` and `%%`")
    if len(conversions) != len(arguments) or len(arguments) > _MAX_PRINTED:
        count = f"{counted(len(conversions), 'conversion')} for {counted(len(arguments), 'value')}"
        raise f.b.error(f"this format has {count}", f"it needs one for each, up to {_MAX_PRINTED}")
    inputs = []
    for found, argument in zip(conversions, arguments, strict=True):
        dtype = DType.F64 if found[2] in "eEfgG" else DType.I64
        inputs.append(_converted(f, expressions.scalar(f, argument, "a value to print"), dtype))

    def widest(found: re.Match[str]) -> str:
        return found[0] if found[2] is None else f"%{found[1]}{'' if found[2] in 'eEfgG' else 'll'}{found[2]}"

    _emit(f, PRINTF, inputs, None, text=_CONVERSION.sub(widest, text))


def _inline_ptx(f: Frame, node: tree.InlinePtx) -> Value | None:
    """A slice is passed as its address, and may be read and written."""
    text, dtype = _template(f, node.arguments, PTX), names.dtype_of(f, node.result) if node.result else None
    inputs, writes = [], []
    for position, argument in enumerate(node.arguments[1:]):
        value = expressions.reference(f, argument)
        if isinstance(value, Tensor) and value.extents:
            inputs.append(_address(f, value))
            writes += [position] * value.is_writable
        else:
            inputs.append(_converted(f, elementwise.as_scalar(f.b, value, "an operand of `ptx`"), None))
    is_pure = dtype is not None and only_computes(text) and not any(isinstance(v.type, ir.MemRefType) for v in inputs)
    return _emit(f, PTX, inputs, dtype, text=text, pure=is_pure, writes=writes)


def _extern(f: Frame, node: tree.Call, extern: tree.Extern) -> Value | None:
    """A function of scalars applies element by element, and must have no effects. A tensor is passed as a pointer."""
    calls.check_arity(node, len(extern.parameters))
    header = Frame(f.build, item=extern)
    dtypes = [names.element_type(header, parameter.type) for parameter in extern.parameters]
    result = names.element_type(header, extern.result)
    if None in dtypes or (extern.result and (result is None or extern.result.dimensions is not None)):
        raise error(extern.place, "an `extern` function needs a type for each parameter, and can give only a scalar")
    path = Path(extern.place.file).parent / extern.path
    if not path.is_file():
        raise error(extern.place, f"there is no file `{path}`", "the path starts from the folder of this source")
    name, text = EXTERN_PREFIX + extern.name, str(path.resolve())
    is_pure = result is not None and all(parameter.dimensions is None for parameter in extern.parameters)

    def pure_call(operands: Sequence[Scalar]) -> Scalar:
        inputs = [_converted(f, operand, dtype) for operand, dtype in zip(operands, dtypes, strict=True)]
        value = _emit(f, name, inputs, result, text=text, pure=True)
        assert value is not None
        given = [Computed(own, dtype_of(own.type)) for own in inputs]
        return elementwise.as_scalar(f.b, gradients.with_derivative(f, extern, given, [value])[0], "its result")

    if mark := next((mark for mark in extern.marks if mark.name != "derivative" or not is_pure), None):
        hint = "call it from a function that gives a result, and name the derivative of that"
        raise error(
            mark.place,
            f"`@{mark.name}` does not apply to this `extern` function",
            help=hint if mark.name == "derivative" else None,
        )
    if is_pure:
        values = [expressions.evaluate(f, argument) for argument in node.arguments]
        return elementwise.lift(f.b, values, lambda thunks: pure_call([thunk() for thunk in thunks]))
    inputs = []
    for parameter, argument, dtype in zip(extern.parameters, node.arguments, dtypes, strict=True):
        if parameter.dimensions is None:
            inputs.append(_converted(f, expressions.scalar(f, argument, f"`{parameter.name}`"), dtype))
            continue
        inputs.append(_buffer(f, argument, Takes.TARGET if parameter.is_mut else Takes.SOURCE, extern.name))
        if dtype_of(inputs[-1].type) is not dtype:
            raise error(argument.place, f"`{parameter.name}` holds `{dtype}`, not `{dtype_of(inputs[-1].type)}`")
    writes = [at for at, p in enumerate(extern.parameters) if p.is_mut and p.dimensions is not None]
    return _emit(f, name, inputs, result, text=text, writes=writes)
