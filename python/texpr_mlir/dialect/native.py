"""Load the dialect's library, and call the functions of `dialect/Bridge.inc`."""

import ctypes
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlir import ir  # Loads libMLIRPythonCAPI and libLLVM, which our library needs and has no path to.
from mlir._mlir_libs import get_dialect_registry

from texpr_mlir._gen import _ops_gen

# Beside a generated module, not beside this file: an editable install keeps them apart.
_library = ctypes.PyDLL(str(Path(_ops_gen.__file__).with_name("libTExpr.so")))

_Pointer = ctypes.c_void_p
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(_Pointer, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, _Pointer, ctypes.c_char_p, _Pointer)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_names: dict[type, bytes] = {}
_OPERATION_CAPSULE = b"mlir.ir.Operation._CAPIPtr"
_VALUE_CAPSULE = b"mlir.ir.Value._CAPIPtr"
_MODULE_CAPSULE = b"mlir.ir.Module._CAPIPtr"


class _StringRef(ctypes.Structure):
    _fields_ = (("data", _Pointer), ("length", ctypes.c_size_t))


_PassCallback = ctypes.CFUNCTYPE(ctypes.c_int, _Pointer, _StringRef)
_callbacks: list[Any] = []  # MLIR's registry holds them for the life of the process.


def _unwrap(handle: Any) -> ctypes.c_void_p:
    capsule = handle._CAPIPtr
    if (name := _capsule_names.get(type(handle))) is None:
        name = _capsule_names[type(handle)] = _capsule_name(capsule)
    return _Pointer(_capsule_pointer(capsule, name))


def address_of(op: ir.OpView) -> int:
    """What tells an op from all others for as long as it lives."""
    return _capsule_pointer(op.operation._CAPIPtr, _OPERATION_CAPSULE)


def raw_data(attribute: ir.DenseElementsAttr, size_bytes: int) -> bytes:
    """The bindings give no buffer of a narrow float type."""
    function = _library.mlirDenseElementsAttrGetRawData
    function.restype = _Pointer
    return ctypes.string_at(function(_unwrap(attribute)), size_bytes)


def _wrap(pointer: int) -> ir.OpView:
    return ir.Operation._CAPICreate(_new_capsule(pointer, _OPERATION_CAPSULE, None)).opview


_library.texprRegisterDialect(_unwrap(get_dialect_registry()))
_library.texprClone.restype = _library.texprParseModule.restype = _Pointer
_library.texprFind.restype = _library.texprNests.restype = _library.texprFreeValues.restype = ctypes.c_ssize_t
_library.texprPrint.restype = ctypes.c_char_p


def new_context() -> ir.Context:
    """A context that knows the dialect. It has one thread, because our passes are Python."""
    context = ir.Context()
    context.enable_multithreading(False)
    return context


def register_pass(name: str, body: Callable[[ir.OpView, str], bool]) -> None:
    """Add a pass to MLIR's registry. `body` takes the op and the options, must not raise, and says if it passed."""

    def callback(op: int, options: _StringRef) -> int:
        return int(not body(_wrap(op), ctypes.string_at(options.data, options.length).decode()))

    _callbacks.append(_PassCallback(callback))
    _library.texprRegisterPass(name.encode(), _callbacks[-1])


def parse_named(text: str, file: str) -> ir.Module | None:
    """Parse a module whose locations name `file`, in the current context. Errors go to its diagnostic handlers."""
    source = text.encode()
    pointer = _library.texprParseModule(
        _unwrap(ir.Context.current), source, ctypes.c_size_t(len(source)), file.encode(errors="replace")
    )
    return ir.Module._CAPICreate(_new_capsule(pointer, _MODULE_CAPSULE, None)) if pointer else None


def generic_text(op: ir.OpView) -> str:
    """Without locations."""
    return _library.texprPrint(_unwrap(op.operation)).decode()


def find(op: ir.OpView, kinds: tuple[Any, ...]) -> list[ir.OpView]:
    """`op` and the ops inside it that are of these classes, outer ones and earlier ones first."""
    return list(map(_wrap, _listed(_library.texprFind, op.operation, ctypes.c_ssize_t(len(kinds)), _names_of(kinds))))


def nests_in(block: ir.Block) -> list[ir.OpView]:
    """Its ops that have regions."""
    return list(map(_wrap, _listed(_library.texprNests, block)))


def free_values(op: ir.OpView) -> list[ir.Value]:
    """Those from outside that it or any op in it uses, in the order of their first use."""
    pointers = _listed(_library.texprFreeValues, op.operation)
    return [ir.Value._CAPICreate(_new_capsule(pointer, _VALUE_CAPSULE, None)).maybe_downcast() for pointer in pointers]


def _listed(function: Callable[..., int], handle: Any, *more: Any) -> list[int]:
    found = ctypes.POINTER(_Pointer)()
    count = function(_unwrap(handle), *more, ctypes.byref(found))
    return found[:count]


def erase_unused_of(op: ir.OpView, kinds: tuple[Any, ...]) -> None:
    _library.texprEraseUnused(_unwrap(op.operation), ctypes.c_ssize_t(len(kinds)), _names_of(kinds))


@functools.cache
def _names_of(kinds: tuple[Any, ...]) -> Any:
    return (ctypes.c_char_p * len(kinds))(*(kind.OPERATION_NAME.encode() for kind in kinds))


def clone(op: ir.OpView, mapping: Mapping[ir.Value, ir.Value]) -> ir.OpView:
    """Copy `op` to the current insertion point, with the values of `mapping` in place of its keys."""
    point = ir.InsertionPoint.current
    before = _Pointer() if point.ref_operation is None else _unwrap(point.ref_operation.operation)
    values = _Pointer * len(mapping)
    return _wrap(
        _library.texprClone(
            _unwrap(op.operation),
            _unwrap(point.block),
            before,
            ctypes.c_ssize_t(len(mapping)),
            values(*map(_unwrap, mapping.keys())),
            values(*map(_unwrap, mapping.values())),
        )
    )
