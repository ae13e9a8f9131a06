"""Read `@invariant(M)`. The axes are taken from the header, as `-D` may leave no `M` in the function."""

from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.signature import Role
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import strides
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.wording import error, suggestion


def mark_rows(f: Frame, function: tree.Function, mark: tree.Mark) -> None:
    """An axis whose extent only has `M` in it, such as `M + 1`, counts from -1 down. The size itself has axis 0."""
    sizes = [*f.program.size_names(function.parameters), *(p.name for p in function.parameters if p.is_size)]
    names = [argument.text if isinstance(argument, tree.Name) else "" for argument in mark.arguments]
    for name in names or [""]:
        if name not in sizes:
            hint = suggestion(name, sizes) or "name the number of rows, as in `@invariant(M)`"
            raise error(mark.place, f"`@invariant` takes sizes of `{function.name}`", help=hint)
    arguments = f.b.arguments
    numbers = {argument.name: number for number, argument in enumerate(arguments)}
    held = [storage.holder if (storage := strides.storage_of(p)) else p for p in function.parameters]
    tensors = [(numbers[p.name], p) for p in held if p.dimensions]
    tensors += zip((n for n, own in enumerate(arguments) if own.role is Role.OUT), function.results, strict=False)
    rows = [entry for name in names if name in numbers for entry in (numbers[name], 0)]
    for number, tensor in tensors:
        for axis, node in enumerate(tensor.dimensions or ()):
            if any(isinstance(inner, tree.Name) and inner.text in names for inner in tree.descendants(node)):
                rows += [number, axis if isinstance(node, tree.Name) else -1 - axis]
    set_choice(f.b.function, "invariant")
    set_choice(f.b.function, "rows", tuple(rows))
