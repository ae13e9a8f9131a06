"""Give the new values of `mut` parameters back to arrays in the host's memory, whose types may differ from theirs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.manifest import Parameter, Passing, Signature
from texpr_mlir.runtime.values import Arrays, convert, portable, refuse


def check_updatable(signature: Signature, arguments: Mapping[str, Any]) -> None:
    tensors = [p.name for p in signature.parameters if p.is_tensor and isinstance(arguments.get(p.name), np.ndarray)]
    for parameter in _updated(signature, arguments):
        name, array = parameter.name, arguments[parameter.name]
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise LaunchError(f"error: `{name}` is updated in place, so it must be a writable array")
        if parameter.dtype.is_float and portable(array[None][:0]).dtype.kind in "biu":
            problem = f"is updated in place, and an array of {array.dtype} cannot hold its {parameter.dtype} values"
            raise LaunchError(f"error: `{name}` {problem}")
        for other in tensors:
            if other != name and np.shares_memory(array, arguments[other]):
                raise LaunchError(f"error: `{name}` is updated in place, but overlaps `{other}`\nhelp: pass a copy")


def copy_back(signature: Signature, arguments: Mapping[str, Any], outputs: Arrays) -> None:
    """If one array cannot hold its new values, none is changed."""
    changes = [_change(p, arguments[p.name], outputs[p.name]) for p in _updated(signature, arguments)]
    for array, values, is_changed in changes:
        np.copyto(array, values, where=is_changed)


def _updated(signature: Signature, arguments: Mapping[str, Any]) -> list[Parameter]:
    return [p for p in signature.parameters if p.passing is Passing.MUT and p.name in arguments]


def _change(parameter: Parameter, array: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    if array.dtype == new.dtype:
        return array, new, True
    wide = portable(new)
    with np.errstate(all="ignore"):
        stored = wide.astype(array.dtype)
    kept = portable(stored)
    is_lost = (np.isfinite(wide) != np.isfinite(kept)) if parameter.dtype.is_float else kept != wide
    # The rest keep the digits that the parameter's type lacks. Bits tell the zeros apart, and equal NaNs.
    bits = f"u{new.itemsize}"
    is_changed = new.view(bits) != convert(parameter, array).view(bits)
    if (lost := wide[is_lost & is_changed]).size:
        problem = f"now holds {lost[0]}, which its array of {array.dtype.name} cannot, so no argument was updated"
        raise refuse(parameter, problem)
    return array, stored, is_changed
