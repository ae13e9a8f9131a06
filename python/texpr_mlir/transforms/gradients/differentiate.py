"""Write each `grad` out as ordinary statements, and split each `@differentiable` function in two.

loss() +=! tanh(x(i)) * w(i)       =>       d_x(i) = w(i) * (1 - tanh(x(i)) * tanh(x(i)))
d_x = grad(loss, x)
"""

from collections.abc import Collection, Sequence

from mlir.dialects import func

from texpr_mlir.dialect.gradients import asks_for_gradients
from texpr_mlir.transforms.gradients.arguments import add_size
from texpr_mlir.transforms.gradients.deriving import derive
from texpr_mlir.transforms.gradients.entry_points import rewrite, split
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor
from texpr_mlir.transforms.gradients.keeping import Keeping
from texpr_mlir.transforms.gradients.lengths import with_lengths_bounded
from texpr_mlir.transforms.gradients.meetings import with_meetings_apart
from texpr_mlir.transforms.gradients.picking import with_picks_apart
from texpr_mlir.transforms.gradients.pruning import finished, pruned
from texpr_mlir.transforms.gradients.reading import Reader
from texpr_mlir.transforms.gradients.statements import Branch, Grad, Opaque, Statement, declared_in, rebuilt, walk


def differentiate(function: func.FuncOp) -> None:
    if not asks_for_gradients(function):
        return
    f = Formulas()
    reader = Reader(f, function)
    program = reader.read()
    arguments = {reader.tensors[value]: None for value in function.arguments if value in reader.tensors}
    keeping, inputs = Keeping(f, arguments), reader.differentiable or {}
    program = with_picks_apart(f, pruned(program, [*arguments, *inputs.values()]), arguments)

    def prepared(program: Sequence[Statement]) -> list[Statement]:
        may_cut = reader.differentiable is None
        bounded = with_lengths_bounded(f, program, lambda: f.value(add_size(function)) if may_cut else None)
        return with_meetings_apart(f, bounded)

    for grad in [statement for statement in walk(program) if isinstance(statement, Grad)]:
        if grad in walk(program):
            with grad.origin:
                program = _written_out(f, prepared(program), grad, arguments, keeping)
            program = pruned(program, [*arguments, *inputs.values()])
    if reader.differentiable is not None:
        program = split(f, function, reader, prepared(program), keeping)
    else:
        rewrite(f, function, reader, program := finished(f, program, arguments))
    keeping.explain(function, program)


def _written_out(
    f: Formulas, program: Sequence[Statement], grad: Grad, arguments: Collection[Tensor], keeping: Keeping
) -> list[Statement]:
    history, is_ragged = _history(program, grad)
    seeds, wanted = {grad.loss: f.constant(1, grad.loss.element)}, list(zip(grad.inputs, grad.results, strict=True))
    derived = derive(f, history, seeds, wanted, arguments, keeping, is_ragged=is_ragged)
    return rebuilt(derived.around(program), lambda old, new: derived.backward if old is grad else [new])


def _history(block: Sequence[Statement], grad: Grad) -> tuple[list[Statement], bool]:
    """What runs before a `grad`, as one block, and whether it stands in a `par`."""
    position = next(n for n, statement in enumerate(block) if grad in walk([statement]))
    if (holder := block[position]) is grad:
        return list(block[:position]), False
    blocks = [each for each in holder.blocks if not isinstance(holder, Branch) or grad in walk(each)]
    inner, is_in_par = _history([own for each in blocks for own in each], grad)
    earlier, is_par = list[Statement](), getattr(holder, "is_parallel", False)
    if not isinstance(holder, Branch) and not is_par:
        local = set(declared_in([holder]))
        given = tuple(tensor for tensor in holder.reads | holder.writes if tensor not in local)
        changed = tuple(tensor for tensor in holder.writes if tensor not in local)
        earlier.append(Opaque(None, "the earlier iterations of a loop", (), given, changed, origin=holder.origin))
    return [*block[:position], *earlier, *inner], is_par or is_in_par
