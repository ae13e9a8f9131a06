"""`texpr.comprehension`, which the reference runs at once if no function is being built."""

from collections.abc import Mapping
from typing import Any

from texpr_mlir.base.source import quoting
from texpr_mlir.frontend.python.builder import Builder
from texpr_mlir.frontend.python.comprehensions import add_comprehension
from texpr_mlir.frontend.python.trace import active
from texpr_mlir.frontend.python.values import Value, element_type


def comprehension(text: str, /, **operands: Any) -> Any:
    """Run statements of the text language on the named operands. Gives the tensor that the last of them writes."""
    if active() or any(isinstance(operand, Value) for operand in operands.values()):
        return add_comprehension(text, operands)
    return _on_arrays(text, operands)


def _on_arrays(text: str, operands: Mapping[str, Any]) -> Any:
    """Only the front end knows how to infer ranges, so this loads MLIR."""
    import numpy as np

    from texpr_mlir import reference
    from texpr_mlir.dialect.signature import entry_points
    from texpr_mlir.pipelines.compile import check_module

    arrays = {name: operand for name, operand in operands.items() if isinstance(operand, np.ndarray)}
    types = {name: element_type(array.dtype)[array.shape] for name, array in arrays.items()}
    builder = Builder()
    with builder.function("comprehension", **types) as parameters:
        values = dict(zip(arrays, [parameters] if len(arrays) == 1 else parameters, strict=True))
        result = add_comprehension(text, {**operands, **values})
        updated = next((name for name, value in values.items() if value is result), None)
        if updated is None:
            builder.returns(result)
    with quoting(None):
        checked = check_module(builder.module())
        copies = {name: array.copy() for name, array in arrays.items()}
        outputs = reference.run(entry_points(checked.module)[0], copies)
    for name in outputs.keys() & arrays.keys():
        arrays[name][...] = outputs.pop(name)
    return arrays[updated] if updated else next(iter(outputs.values()))[()]
