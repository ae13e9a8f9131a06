"""Give a function the arguments of an entry point: sizes for its dynamic extents, and buffers for its results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import shape_op_of
from texpr_mlir.dialect.named import is_tensor, shape_of
from texpr_mlir.dialect.ops import LetOp, defining_op
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Argument, Role, SizeAxis, arguments_of, set_signature
from texpr_mlir.dialect.types import DYNAMIC, Index, buffer_type, index_type, is_buffer
from texpr_mlir.transforms.edits.rewriting import before, recompute
from texpr_mlir.transforms.ingest.types import in_memory
from texpr_mlir.transforms.ingest.values import Tensor, Values


def lacks_shape(argument: ir.Value) -> bool:
    return is_buffer(argument) and DYNAMIC in argument.type.shape and shape_op_of(argument) is None


class EntryPoint:
    """Make one before the body is bufferised. Afterwards, call `give_results` and then `settle_sizes`."""

    def __init__(self, function: func.FuncOp, values: Values):
        self._function, self._values, self._block = function, values, function.entry_block
        try:
            self._arguments = [argument for argument, _ in arguments_of(function)]
        except (ValueError, TypeError, AttributeError):
            raise error_at(function, "an argument has a wrong `texpr.name`, `texpr.role` or `texpr.from`") from None
        self._sizes: list[ir.Value] = []
        self._first_size = len(self._arguments)
        for position, value in enumerate(list(self._block.arguments)):
            argument, element = self._arguments[position], value.type.element_type if is_tensor(value) else None
            if element is not None:
                if argument.role is not Role.IN:
                    raise error_at(function, f"`{argument.name}` is a tensor, so its role must be `in`")
                value.set_type(ir.MemRefType.get(value.type.shape, in_memory(element)))
            if lacks_shape(value):
                if argument.role is Role.OUT:
                    raise error_at(function, f"`{argument.name}` has dynamic extents, and no `texpr.shape` gives them")
                shape = enumerate(shape_of(value))
                self._declare(value, [self._new_size(position, n) if e == DYNAMIC else e for n, e in shape])
            if element is not None:
                values[value] = Tensor.in_buffer(value, element)
        self._commit()

    def _add(self, argument: Argument, type_: ir.Type) -> ir.Value:
        self._arguments.append(argument)
        return self._block.add_argument(type_, self._function.location)

    def _new_size(self, position: int, dimension: int) -> ir.Value:
        self._sizes.append(self._add(Argument("", Role.EXTENT, SizeAxis(position, dimension)), index_type()))
        return self._sizes[-1]

    def _unused_names(self, stem: str) -> Iterator[str]:
        taken = {argument.name for argument in self._arguments}
        return (name for number in count() if (name := f"{stem}{number}") not in taken)

    def _commit(self) -> None:
        """Name the sizes in order, and set the signature."""
        places = range(self._first_size, self._first_size + len(self._sizes))
        for position in places:
            self._arguments[position] = replace(self._arguments[position], name="")
        for position, name in zip(places, self._unused_names("N"), strict=False):
            self._arguments[position] = replace(self._arguments[position], name=name)
        set_signature(self._function, self._arguments)

    def _declare(self, argument: ir.Value, extents: Sequence[Index]) -> None:
        with ir.InsertionPoint.at_block_begin(self._block):
            at_top = [e if isinstance(e, int) else build.index(recompute(e, lambda _: False)) for e in extents]
            build.shape(argument, at_top)

    def _result_names(self, total: int) -> list[str]:
        attributes = self._function.attributes
        given = list(attributes["res_attrs"]) if "res_attrs" in attributes else [{}] * total
        is_free = total == 1 and all(argument.name != "out" for argument in self._arguments)
        defaults = ["out"] if is_free else self._unused_names("out")
        return [
            own["texpr.name"].value if "texpr.name" in own and isinstance(own["texpr.name"], ir.StringAttr) else default
            for own, default in zip(given, defaults, strict=False)
        ]

    def give_results(self) -> None:
        """Write each returned value to a new argument. A buffer that was made for one becomes that argument."""
        end = self._block.operations[len(self._block.operations) - 1]
        adopted: dict[ir.Value, ir.Value] = {}
        with before(end):
            for value, name in zip(end.operands, self._result_names(len(end.operands)), strict=True):
                tensor = self._values[value]
                if not all(map(is_function_of_sizes, tensor.extents)):
                    raise error_at(end, f"the shape of `{name}` depends on something other than sizes")
                result = self._add(Argument(name, Role.OUT), buffer_type(tensor.extents, in_memory(tensor.element)))
                self._declare(result, tensor.extents)
                let = None if tensor.buffer is None else defining_op(tensor.buffer)
                is_own = isinstance(let, LetOp) and let.level is None and tensor.buffer not in adopted
                if is_own and tensor.buffer is not None and tensor.buffer.type == result.type:
                    adopted[tensor.buffer] = result
                else:
                    tensor.write_to(result)
            func.ReturnOp([])
        end.erase()
        for buffer, result in adopted.items():
            buffer.replace_all_uses_with(result)
        if "res_attrs" in self._function.attributes:
            del self._function.attributes["res_attrs"]
        self._commit()

    def settle_sizes(self) -> None:
        """Sizes that must be equal become one, as if the user had written one name; other agreements are required."""
        agreements = self._values.agreements
        merged = agreements.merge(self._sizes)
        for offset in sorted((self._sizes.index(size) for size in merged), reverse=True):
            del self._arguments[self._first_size + offset], self._sizes[offset]
            self._block.erase_argument(self._first_size + offset)
        self._commit()
        agreements.require(self._function)
